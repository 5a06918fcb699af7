package watermill_test

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports/watermill"
)

// before is Watermill middleware that runs change and then the handler.
func before(change func(*message.Message)) message.HandlerMiddleware {
	return func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			change(msg)
			return next(msg)
		}
	}
}

func TestHandlerSeesTheWholeMessageWithTheMiddlewaresChanges(t *testing.T) {
	sent := handler.Message[[]byte]{Data: []byte("soup"), Meta: handler.Meta{
		ID: "e-1", Topic: "orders", Subscription: "kitchen", Key: "k", Type: "placed", Source: "/sales", Attempt: 3,
		Time: time.Now().UTC(), ContentType: "text/plain", CorrelationID: "c", CausationID: "d",
	}}
	want := sent
	want.Data, want.Headers = []byte("Soup"), map[string]string{"correlation_id": "c", "trail": "first second"}
	var got handler.Message[[]byte]
	must(t, watermill.Middleware(
		before(func(msg *message.Message) { msg.Payload[0], msg.Metadata["trail"] = 'S', "first" }),
		before(func(msg *message.Message) { msg.Metadata["trail"] += " second" }),
	)(func(_ context.Context, m handler.Message[[]byte]) error {
		got = m
		return nil
	})(t.Context(), sent))
	if !reflect.DeepEqual(got, want) || string(sent.Data) != "soup" {
		t.Fatalf("got  %+v\nwant %+v\nand the original body is %q", got, want, sent.Data)
	}
}

func TestOutcomesThroughWatermillMiddleware(t *testing.T) {
	failure := errors.New("failure")
	poison, err := middleware.PoisonQueue(publisherFunc(func(string, ...*message.Message) error { return nil }), "poison")
	must(t, err)
	retry := middleware.Retry{MaxRetries: 2}.Middleware
	produce := func(message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) { return []*message.Message{msg}, nil }
	}
	for name, test := range map[string]struct {
		middleware message.HandlerMiddleware
		result     error
		calls      int
		want       handler.Outcome
	}{
		"retried":           {retry, failure, 3, handler.OutcomeRetry},
		"permanent":         {middleware.Recoverer, handler.Permanent(failure), 1, handler.OutcomePermanent},
		"unavailable":       {retry, handler.Unavailable(failure), 3, handler.OutcomeUnavailable},
		"ignored":           {retry, handler.Ignore("not ours"), 1, handler.OutcomeIgnored},
		"poisoned":          {poison, failure, 1, handler.OutcomeDone},
		"acknowledged soon": {middleware.InstantAck, failure, 1, handler.OutcomeRetry},
		"nacked":            {before(func(msg *message.Message) { msg.Nack() }), nil, 1, handler.OutcomeRetry},
		"context dropped":   {before(func(msg *message.Message) { msg.SetContext(context.Background()) }), nil, 0, handler.OutcomeRetry},
		"messages added":    {produce, nil, 0, handler.OutcomePermanent},
	} {
		calls := 0
		err := watermill.Middleware(test.middleware)(func(context.Context, handler.Message[[]byte]) error {
			calls++
			return test.result
		})(t.Context(), handler.Message[[]byte]{})
		if got, _ := handler.OutcomeOf(err); got != test.want || calls != test.calls {
			t.Errorf("%s: got %v (%v) after %d calls, want %v after %d", name, got, err, calls, test.want, test.calls)
		}
	}
}

// seenOnce drops a message that it has met, handled or not, as Watermill's
// Deduplicator does. That one starts a goroutine which never ends.
func seenOnce() message.HandlerMiddleware {
	var seen sync.Map
	return func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if _, met := seen.LoadOrStore(string(msg.Payload), true); met {
				return nil, nil
			}
			return next(msg)
		}
	}
}

func TestMiddlewareCannotDropTheRetryOfAnUnhandledMessage(t *testing.T) {
	for _, failure := range []error{errors.New("failure"), handler.Unavailable(errors.New("down"))} {
		b := bustest.New(t, &bustest.Options{Bus: quiet})
		must(t, steps.Subscribe(t.Context(), b.Bus, "sub", func(_ context.Context, m handler.Message[[]byte]) error {
			if string(m.Data) == "a1" {
				return failure
			}
			return nil
		}, &bus.SubscribeOptions{Middleware: []handler.Middleware{watermill.Middleware(seenOnce())}}))
		must(t, steps.Publish(t.Context(), b, []byte("a1"), []byte("b1"), []byte("b1")))
		dead := bustest.DeadLettered(b, steps)
		if got := b.Stats()[0]; len(dead) != 1 || string(dead[0].Body) != "a1" || got.Handled != 1 || got.Ignored != 1 {
			t.Errorf("after %q: %d dead letters, %d handled and %d ignored, want one of each", failure, len(dead), got.Handled, got.Ignored)
		}
	}
}

func TestMessageHeldInABatchIsNotPoison(t *testing.T) {
	var poisoned journal
	poison, err := middleware.PoisonQueue(publisherFunc(func(_ string, msgs ...*message.Message) error {
		poisoned.note(string(msgs[0].Payload))
		return nil
	}), "poison")
	must(t, err)
	b := bustest.New(t, &bustest.Options{Bus: quiet})
	must(t, steps.SubscribeBatch(t.Context(), b.Bus, "sub", func(_ context.Context, batch []handler.Message[[]byte]) error {
		if string(batch[0].Data) == "a1" {
			return handler.BatchError{0: errors.New("failure")}
		}
		return nil
	}, bus.Batch{Size: 2}, &bus.SubscribeOptions{Middleware: []handler.Middleware{watermill.Middleware(poison)}}))
	must(t, steps.Publish(t.Context(), b, []byte("a1"), []byte("a2")))
	b.Wait()
	poisoned.want(t, "a1")
}
