package middleware

import (
	"context"
	"fmt"
	"slices"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

// Rule returns an error for a message that is not valid. The same rule serves
// [Validate] and [ValidatePublisher], and never sees a tombstone.
//
// A rule that cannot decide, because a schema registry is down, returns
// [handler.Unavailable] or [handler.RetryAfter].
type Rule func(context.Context, handler.Message[[]byte]) error

// RuleFor makes a rule that decodes a topic's messages with its codec and
// checks the value. Messages of other topics pass.
func RuleFor[T any](topic bus.Topic[T], check func(T) error) Rule {
	if check == nil {
		panic("middleware: RuleFor needs a function")
	}
	return func(_ context.Context, raw handler.Message[[]byte]) error {
		if raw.Topic != topic.Name {
			return nil
		}
		m, err := topic.Decode(raw)
		if err != nil {
			return err
		}
		return check(m.Data)
	}
}

// Validate dead-letters at once a message that breaks a rule, without calling
// the handler. It panics if a rule is nil.
func Validate(rules ...Rule) handler.Middleware {
	check := allOf(rules)
	return func(next handler.Raw) handler.Raw {
		return func(ctx context.Context, m handler.Message[[]byte]) error {
			err := check(ctx, m)
			if err == nil {
				return next(ctx, m)
			}
			if outcome, _ := handler.OutcomeOf(err); outcome == handler.OutcomeIgnored || undecided(err) {
				return err
			}
			return handler.Permanent(fmt.Errorf("invalid: %w", err))
		}
	}
}

// ValidatePublisher refuses a whole batch in which a message breaks a rule,
// with a [bus.PublishError] in which that message wraps [bus.ErrInvalid].
// Nothing reaches next then. It panics if a rule is nil.
func ValidatePublisher(next bus.Publisher, rules ...Rule) bus.Publisher {
	check := allOf(rules)
	return bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
		for i := range msgs {
			m, err := bus.Unpack(msgs[i])
			if err == nil {
				err = check(ctx, m)
			}
			if err == nil {
				continue
			}
			refusal := transports.RefuseBatch(len(msgs), i, err)
			if undecided(err) {
				refusal = transports.Fail(len(msgs), bus.Refused, err)
			}
			return fmt.Errorf("middleware: publish to %.249q: %w", msgs[i].Topic, refusal)
		}
		return next.Publish(ctx, msgs...)
	})
}

func allOf(rules []Rule) Rule {
	if slices.ContainsFunc(rules, func(r Rule) bool { return r == nil }) {
		panic("middleware: a validation rule is nil")
	}
	rules = slices.Clone(rules)
	return func(ctx context.Context, m handler.Message[[]byte]) error {
		if m.Tombstone {
			return nil
		}
		for _, rule := range rules {
			err := rule(ctx, m)
			if err != nil && ctx.Err() != nil {
				// The rule was cut short, which is no verdict on the message.
				return handler.Unavailable(err)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

func undecided(err error) bool {
	outcome, delay := handler.OutcomeOf(err)
	return outcome == handler.OutcomeUnavailable || outcome == handler.OutcomeRetry && delay > 0
}
