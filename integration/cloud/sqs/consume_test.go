package sqs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/awsproxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func (r *rig) awaitTrouble(b *bus.Bus, mention string) {
	r.Helper()
	testenv.Eventually(r, "the health check to fail", func() error {
		if err := b.Health(r.Context()); err == nil || !strings.Contains(err.Error(), mention) {
			return fmt.Errorf("it says %q, want %q", fmt.Sprint(err), mention)
		}
		return nil
	})
}

func (r *rig) awaitRequests(name string, n int) {
	r.Helper()
	testenv.Eventually(r, name, func() error {
		if got := r.proxy.Counts()[name]; got < n {
			return fmt.Errorf("%d of %d have come", got, n)
		}
		return nil
	})
}

func TestSlowHandlerKeepsItsKeyPastTheVisibilityTimeout(t *testing.T) {
	r := newRig(t)
	b, release := r.open("visibility_timeout=16s"), make(chan struct{})
	r.must(r.declare(b))
	r.send(b, "k", "k")
	slow := func(ctx context.Context, m handler.Message[[]byte]) error {
		select {
		case <-release:
		case <-ctx.Done():
		}
		return r.record(ctx, m)
	}
	r.member(b, slow)
	r.member(r.open("visibility_timeout=16s"), slow)
	r.awaitRequests("sqs:ChangeMessageVisibilityBatch", 3) // one for each half of a timeout
	close(release)
	r.wantOnceInOrder(b)
}

func TestMemberThatCannotRenewStopsBeforeAnotherStarts(t *testing.T) {
	r := newRig(t)
	cutOff, started, ended := r.apart(), make(chan context.Context, 1), make(chan struct{})
	cutOff.member(cutOff.open("visibility_timeout=6s"), func(ctx context.Context, _ handler.Message[[]byte]) error {
		cutOff.proxy.Inject(unavailable) // here, so that a slow publish cannot let the message come back to this member
		started <- ctx
		<-ctx.Done()
		close(ended)
		return nil
	})
	b := r.open()
	r.send(b, "k", "k")
	first := await(r, "the first handler", started)
	r.member(b, func(ctx context.Context, m handler.Message[[]byte]) error {
		if first.Err() == nil {
			t.Error("the key went to a second member while the first still ran it")
		}
		return r.record(ctx, m)
	})
	await(r, "the first handler's context to end", ended)
	r.wantOnceInOrder(b)
}

// With an hour's timeout, only a member that hands the message back lets the test end.
func TestStopHandsBackWhatAnInterruptedPollTook(t *testing.T) {
	r := newRig(t)
	b, taken := r.open("visibility_timeout=1h"), make(chan struct{})
	var withheld atomic.Bool
	r.on("sqs:ReceiveMessage", func(ctx context.Context, call *awsproxy.Call, next awsproxy.Handler) *awsproxy.Reply {
		reply := next(ctx, call)
		if reply.OK() && bytes.Contains(reply.Body, []byte("ReceiptHandle")) && !withheld.Swap(true) {
			close(taken)
			<-ctx.Done()
		}
		return reply
	})
	stop := r.member(b, r.record)
	r.send(b, "k")
	await(r, "the poll to take the message", taken)
	stop()
	r.member(r.open(), r.record)
	r.wantOnceInOrder(b)
}

func TestMessageThatSQSDeliversAgainIsHandledBeforeItsKeysNext(t *testing.T) {
	r := newRig(t)
	b, swallowed := r.open("visibility_timeout=12s"), make(chan struct{})
	var once sync.Once
	r.on("sqs:DeleteMessageBatch", func(ctx context.Context, call *awsproxy.Call, next awsproxy.Handler) (reply *awsproxy.Reply) {
		once.Do(func() {
			reply = awsproxy.JSON(map[string]any{"Successful": []map[string]string{{"Id": "0"}}})
			close(swallowed)
		})
		if reply != nil {
			return reply
		}
		return next(ctx, call)
	})
	r.member(b, r.record)
	r.send(b, "k")
	await(r, "the deletion", swallowed)
	r.send(b, "k")
	r.awaitLag(b, 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := r.handled["k"]; !slices.Equal(got, []string{"1", "1", "2"}) {
		t.Errorf("handled %v", got)
	}
}

func TestFailingRequestsShowInHealthAndRepeatNothing(t *testing.T) {
	for _, name := range []string{"sqs:ReceiveMessage", "sqs:DeleteMessageBatch"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			b := r.open()
			mend := r.on(name, func(_ context.Context, call *awsproxy.Call, _ awsproxy.Handler) *awsproxy.Reply {
				return call.Fail(403, "AccessDenied", "no right to "+name)
			})
			r.member(b, r.record)
			r.send(b, "k")
			r.awaitTrouble(b, "no right to "+name)
			mend()
			r.wantOnceInOrder(b)
			testenv.Eventually(t, "health", func() error { return b.Health(t.Context()) })
		})
	}
}

func TestMemberNoticesWhatWouldSilenceItsQueue(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T) (*rig, *bus.Bus) {
		r := newRig(t)
		b := r.open("visibility_timeout=2s")
		r.member(b, r.record)
		return r, b
	}
	delivers := func(r *rig, b *bus.Bus) {
		r.send(b, "k")
		testenv.Eventually(r, "the message", func() error {
			r.mu.Lock()
			defer r.mu.Unlock()
			if len(r.handled) == 0 {
				return errors.New("none has come")
			}
			return nil
		})
	}
	t.Run("unsubscribed", func(t *testing.T) {
		r, b := start(t)
		topics, _ := r.sdk()
		list := func() *sns.ListSubscriptionsByTopicOutput {
			found, err := topics.ListSubscriptionsByTopic(t.Context(), &sns.ListSubscriptionsByTopicInput{TopicArn: arnOf("sns", r.topic.Name)})
			r.must(err)
			return found
		}
		_, err := topics.Unsubscribe(t.Context(), &sns.UnsubscribeInput{SubscriptionArn: list().Subscriptions[0].SubscriptionArn})
		r.must(err)
		testenv.Eventually(t, "a new subscription", func() error {
			if len(list().Subscriptions) == 0 {
				return errors.New("there is none")
			}
			return nil
		})
		delivers(r, b)
	})
	t.Run("policy removed", func(t *testing.T) {
		r, b := start(t)
		_, queues := r.sdk()
		_, err := queues.SetQueueAttributes(t.Context(), &sqs.SetQueueAttributesInput{QueueUrl: r.queueURL(""), Attributes: map[string]string{"Policy": ""}})
		r.must(err)
		r.awaitTrouble(b, "its Policy does not allow")
	})
	t.Run("deleted", func(t *testing.T) {
		r, b := start(t)
		_, queues := r.sdk()
		_, err := queues.DeleteQueue(t.Context(), &sqs.DeleteQueueInput{QueueUrl: r.queueURL("")})
		r.must(err)
		r.awaitLag(b, 0)
		delivers(r, b)
	})
}
