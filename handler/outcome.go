package handler

import (
	"errors"
	"time"
)

// Outcome is what a handler's result asks the bus to do.
type Outcome int

const (
	// OutcomeDone acknowledges the message.
	OutcomeDone Outcome = iota
	// OutcomeRetry uses an attempt and tries again, if any are left.
	OutcomeRetry
	// OutcomePermanent dead-letters the message.
	OutcomePermanent
	// OutcomeUnavailable tries again without using an attempt.
	OutcomeUnavailable
	// OutcomeIgnored acknowledges the message and counts it as ignored.
	OutcomeIgnored
)

// String returns a short lower-case name, fit for a log or a metric label.
func (o Outcome) String() string {
	switch o {
	case OutcomeDone:
		return "done"
	case OutcomeRetry:
		return "retry"
	case OutcomePermanent:
		return "permanent"
	case OutcomeUnavailable:
		return "unavailable"
	case OutcomeIgnored:
		return "ignored"
	}
	return "unknown"
}

// Permanent dead-letters the message now. Like [RetryAfter] and [Unavailable],
// it returns a failure even for a nil err, so that a slip never acknowledges.
func Permanent(err error) error { return mark(OutcomePermanent, 0, err) }

// RetryAfter uses an attempt and retries after d instead of the usual back-off.
func RetryAfter(d time.Duration, err error) error { return mark(OutcomeRetry, d, err) }

// Unavailable says that a dependency is down. The message is retried with
// back-off for as long as that lasts, and uses no attempt. Wrap a [RetryAfter]
// to choose the delay.
func Unavailable(err error) error { return mark(OutcomeUnavailable, 0, err) }

// Ignore acknowledges a message that this subscription does not want, and
// counts it apart from those that were handled.
func Ignore(reason string) error { return mark(OutcomeIgnored, 0, errors.New(reason)) }

// OutcomeOf reads a handler's result as the bus does. The outermost mark
// decides. The delay is zero unless a [RetryAfter] is in the chain.
func OutcomeOf(err error) (outcome Outcome, delay time.Duration) {
	if err == nil {
		return OutcomeDone, 0
	}
	defer func() {
		// The Unwrap of a nil pointer in an error interface may panic.
		if recover() != nil {
			outcome, delay = OutcomeRetry, 0
		}
	}()
	m, ok := errors.AsType[*marked](err)
	if !ok {
		return OutcomeRetry, 0
	}
	if m.outcome == OutcomeIgnored && joinsOthers(err, m) {
		return OutcomeRetry, 0
	}
	if m.delay == 0 {
		_, delay = OutcomeOf(m.err)
		return m.outcome, delay
	}
	return m.outcome, m.delay
}

// joinsOthers reports whether err holds failures beside m, which acknowledging
// on m's word would hide.
func joinsOthers(err error, m *marked) bool {
	for err != nil && err != error(m) { //nolint:errorlint // walks the chain link by link
		if joined, ok := err.(interface{ Unwrap() []error }); ok && len(joined.Unwrap()) == 1 {
			err = joined.Unwrap()[0]
		} else {
			err = errors.Unwrap(err)
		}
	}
	return err == nil
}

type marked struct {
	outcome Outcome
	delay   time.Duration
	err     error
}

func mark(outcome Outcome, delay time.Duration, err error) error {
	if err == nil {
		err = errors.New("handler: " + outcome.String() + " (no cause given)")
	}
	return &marked{outcome: outcome, delay: max(delay, 0), err: err}
}

func (m *marked) Error() string { return m.err.Error() }
func (m *marked) Unwrap() error { return m.err }
