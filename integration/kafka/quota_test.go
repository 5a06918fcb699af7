package kafka_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

// limited sets a quota for a client name of the test's own, and returns a URL with it.
func (r *rig) limited(quota string, value float64) string {
	r.Helper()
	name := r.topic.Name
	alter := func(op kmsg.AlterClientQuotasRequestEntryOp) {
		res, err := (&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
			Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "client-id", Name: &name}}, Ops: []kmsg.AlterClientQuotasRequestEntryOp{op},
		}}}).RequestWith(context.WithoutCancel(r.Context()), r.peer)
		r.must(err)
		r.must(kerr.ErrorForCode(res.Entries[0].ErrorCode))
	}
	alter(kmsg.AlterClientQuotasRequestEntryOp{Key: quota, Value: value})
	r.Cleanup(func() { alter(kmsg.AlterClientQuotasRequestEntryOp{Key: quota, Remove: true}) })
	r.await("the quota", func() bool {
		res, err := (&kmsg.DescribeClientQuotasRequest{Components: []kmsg.DescribeClientQuotasRequestComponent{{EntityType: "client-id", Match: &name}}}).
			RequestWith(r.Context(), r.peer)
		return err == nil && len(res.Entries) == 1
	})
	return r.url + "?client_name=" + name
}

// prompt fails if call waits out a throttle, which these tests make minutes long.
func (r *rig) prompt(what string, call func()) {
	r.Helper()
	done := make(chan struct{})
	go func() { defer close(done); call() }()
	select {
	case <-done:
	case <-time.After(20 * time.Second):
		r.Fatalf("%s waits for the quota", what)
	}
}

// subscribeOn runs a subscription to a second topic on the transport, and returns
// a check that it handles and commits a message, in the session that it began with.
func (r *rig) subscribeOn(transport transports.Transport) (b *bus.Bus, works func()) {
	r.Helper()
	other := newRig(r.T, r.url, testenv.Name(r.T), 1)
	log := &warnings{}
	b, err := bus.New(transport, &bus.Options{Logger: log.logger()})
	r.must(err)
	r.must(other.topic.Subscribe(r.Context(), b, other.sub.Name, func(context.Context, message) error { return nil }, nil))
	done := make(chan error, 1)
	go func() { done <- b.Run(r.Context()) }()
	r.Cleanup(func() { _ = b.Close(); <-done })
	r.await("the member", func() bool { return len(b.Stats()[0].Partitions) == 1 })
	return b, func() {
		r.Helper()
		other.publish("a")
		other.awaitWaiting(0)
		if text := log.String(); strings.Contains(text, "session") || strings.Contains(text, "dropped") {
			r.Errorf("the member lost its session: %s", text)
		}
	}
}

func TestProduceQuotaHoldsUpOnlyPublishing(t *testing.T) {
	r := shared(t, 8)
	r.declare()
	transport := r.open(r.limited("producer_byte_rate", 10_000), nil)
	b, works := r.subscribeOn(transport)
	r.must(transport.Publish(t.Context(), r.bulky(20, 100_000)))

	for range 3 {
		r.prompt("a publish", func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := transport.Publish(ctx, r.messages("late"))
			if fate := transports.Results(1, err)[0].Fate; fate != transports.Refused || !strings.Contains(err.Error(), "quota") {
				t.Errorf("the fate is %v, want it refused by the quota's name: %v", fate, err)
			}
		})
		works()
		r.prompt("Health", func() {
			if err := b.Health(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	r.prompt("Close", func() { _ = b.Close() })
}

func TestPublishingGoesOnAfterAThrottle(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	transport := r.open(r.limited("producer_byte_rate", 50_000), nil)
	r.must(transport.Publish(t.Context(), r.bulky(1, 600_000)))
	r.must(transport.Publish(t.Context(), r.messages("next")))
	r.awaitWaiting(2)
}

func TestFetchQuotaHoldsUpOnlyFetching(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	r.publish("first")
	url := r.limited("consumer_byte_rate", 5_000)
	m := r.join(joining{url: url + "&session_timeout=6s"})
	m.expect("first")
	r.must(r.transport.Publish(t.Context(), r.bulky(1, 900_000))) // three minutes of the quota
	for until := time.Now().Add(8 * time.Second); time.Now().Before(until); time.Sleep(100 * time.Millisecond) {
		r.prompt("Health", func() {
			if err := m.Health(t.Context()); err != nil {
				t.Error(err)
			}
		})
		if t.Failed() || len(m.stats().Partitions) != 1 {
			t.Fatal("the member did not keep working for a session timeout")
		}
	}
	r.prompt("Close", func() { _ = m.Close() })
}

func TestMemberKeepsItsSessionUnderARequestQuota(t *testing.T) {
	r := shared(t, 1)
	running, finish := make(chan struct{}, 8), make(chan struct{})
	m := r.join(joining{url: r.url + "?session_timeout=6s&client_name=" + r.topic.Name, handle: func(ctx context.Context, _ message) error {
		running <- struct{}{}
		select {
		case <-finish:
			return nil
		case <-ctx.Done():
			t.Errorf("the handler was cancelled: %v", context.Cause(ctx))
			return ctx.Err()
		}
	}})
	r.publish("a")
	<-running
	r.limited("request_percentage", 0.001) // so that every request is throttled
	time.Sleep(8 * time.Second)            // a session timeout and more
	close(finish)
	r.awaitWaiting(0)
	r.prompt("Close", func() { _ = m.Close() })
	m.expect("a")
}
