package watermill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

var (
	errDropped      = handler.Ignore("dropped by Watermill middleware")
	errRetryDropped = handler.Permanent(errors.New("watermill: middleware dropped the retry of a message that was not handled, as Deduplicator does"))
)

// attempt carries through a Watermill chain what its message has no place for.
type attempt struct {
	topic, subscription string
	number              int
	called              atomic.Bool
	hidden              atomic.Pointer[error] // a result that Watermill would take for a failure
}

type attemptKey struct{}

// Middleware runs Watermill handler middleware around a bus handler, the first
// outermost. The handler sees its changes to the ID, payload, metadata and
// context, and its result keeps its meaning through any error that wraps it.
//
// The result decides, so an early Ack (InstantAck) acknowledges nothing. A bus
// handler returns no messages, so middleware that adds some dead-letters the
// message instead of dropping them.
//
// A message that middleware stops with no error is counted as ignored. If the
// handler had failed it before, it is dead-lettered instead: Deduplicator takes
// a retry for a duplicate, and would lose it.
func Middleware(middleware ...message.HandlerMiddleware) handler.Middleware {
	middleware = slices.Clone(middleware)
	return func(next handler.Raw) handler.Raw {
		chain := innermost(next)
		for _, wrap := range slices.Backward(middleware) {
			chain = wrap(chain)
		}
		var unhandled failures
		return func(ctx context.Context, m handler.Message[[]byte]) (err error) {
			retry := unhandled.take(&m.Meta) || m.Attempt > 1
			defer func() { unhandled.note(&m.Meta, err) }()
			a := &attempt{topic: m.Topic, subscription: m.Subscription, number: m.Attempt}
			msg := toWatermill(bus.Pack(m))
			msg.SetContext(context.WithValue(ctx, attemptKey{}, a))
			produced, err := chain(msg)
			switch hidden := a.hidden.Load(); {
			case err != nil:
				return err
			case len(produced) > 0:
				return handler.Permanent(fmt.Errorf("watermill: middleware returned %d messages, which only a Router can publish", len(produced)))
			case !msg.Ack():
				return errNacked
			case hidden != nil:
				return *hidden
			case a.called.Load():
				return nil
			case retry:
				return errRetryDropped
			}
			return errDropped
		}
	}
}

func innermost(next handler.Raw) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		a, ok := msg.Context().Value(attemptKey{}).(*attempt)
		if !ok {
			return nil, errors.New("watermill: middleware set a context that does not derive from the message's")
		}
		m, err := bus.Unpack(fromWatermill(a.topic, msg))
		if err != nil {
			return nil, handler.Permanent(err)
		}
		m.Subscription, m.Attempt = a.subscription, a.number
		a.called.Store(true)
		err = next(msg.Context(), m)
		// Watermill would retry these, or call them poison.
		if outcome, _ := handler.OutcomeOf(err); outcome == handler.OutcomeIgnored || errors.Is(err, handler.ErrHeld) {
			a.hidden.Store(&err)
			return nil, nil
		}
		return nil, err
	}
}
