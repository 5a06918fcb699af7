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

// attempt carries through a Watermill chain what its message has no place for.
type attempt struct {
	topic, subscription string
	number              int
	ignored             atomic.Pointer[error]
}

type attemptKey struct{}

// Middleware runs Watermill handler middleware around a bus handler, the first
// outermost. The handler sees its changes to the ID, payload, metadata and
// context, and its result keeps its meaning through any error that wraps it.
//
// The result decides, so an early Ack (InstantAck) acknowledges nothing. A bus
// handler returns no messages, so middleware that adds some dead-letters the
// message instead of dropping them.
func Middleware(middleware ...message.HandlerMiddleware) handler.Middleware {
	middleware = slices.Clone(middleware)
	return func(next handler.Raw) handler.Raw {
		chain := innermost(next)
		for _, wrap := range slices.Backward(middleware) {
			chain = wrap(chain)
		}
		return func(ctx context.Context, m handler.Message[[]byte]) error {
			a := &attempt{topic: m.Topic, subscription: m.Subscription, number: m.Attempt}
			msg := toWatermill(bus.Pack(m))
			msg.SetContext(context.WithValue(ctx, attemptKey{}, a))
			produced, err := chain(msg)
			switch ignored := a.ignored.Load(); {
			case err != nil:
				return err
			case len(produced) > 0:
				return handler.Permanent(fmt.Errorf("watermill: middleware returned %d messages, which only a Router can publish", len(produced)))
			case !msg.Ack():
				return errNacked
			case ignored != nil:
				return *ignored
			}
			return nil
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
		err = next(msg.Context(), m)
		// Watermill would take this for a failure, and retry it or call it poison.
		if outcome, _ := handler.OutcomeOf(err); outcome == handler.OutcomeIgnored {
			a.ignored.Store(&err)
			return nil, nil
		}
		return nil, err
	}
}
