package bus

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/attempt"
	"github.com/lanebus/lanebus/internal/backoff"
)

var errGoexit = errors.New("the handler called runtime.Goexit")

// singleRunner makes one attempt at one message.
type singleRunner struct {
	*subscription
	handle handler.Raw
}

func (r *singleRunner) Run(job *lanes.Job) {
	it := job.Items[0]
	var m handler.Message[[]byte]
	result, decided := r.screen(it, &m)
	switch {
	case result.Doom != nil:
		result = r.deadLetter(it, result.Doom)
	case !decided:
		repeat, err := r.call(job, &m)
		if result = r.judge(it, err); repeat && err == nil {
			result.Verdict = lanes.Repeat
		}
	}
	job.Results[0] = result
}

func (r *singleRunner) Exited(job *lanes.Job) {
	job.Results[0] = r.judge(job.Items[0], errGoexit)
}

func (r *singleRunner) call(job *lanes.Job, m *handler.Message[[]byte]) (repeat bool, err error) {
	defer r.recoverInto(&err)
	ctx, cancel := r.withTimeout(job.Items[0].Context(), job)
	defer cancel()
	caused := withCause(ctx, &m.Meta)
	err = r.handle(caused, *m)
	return caused.attempt.Repeat(), err
}

func (s *subscription) withTimeout(ctx context.Context, job *lanes.Job) (context.Context, context.CancelFunc) {
	if s.opts.Timeout == 0 {
		return ctx, func() {}
	}
	clock := attempt.StartClock(ctx, s.opts.Timeout)
	job.Clock.Store(clock)
	return clock, func() {
		job.Clock.Store(nil)
		clock.Stop()
	}
}

// recoverInto must be deferred directly.
func (s *subscription) recoverInto(err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("panic: %v", value)
		s.log.Error("bus: a handler panicked", "error", clip((*err).Error()), "stack", string(debug.Stack()))
	}
}

// screen unpacks an item into m, and decides it if no handler is needed. A
// result with a Doom leaves the dead letter to the caller.
func (s *subscription) screen(it *lanes.Item, m *handler.Message[[]byte]) (result lanes.Result, decided bool) {
	if it.Doom != nil {
		return lanes.Result{Doom: it.Doom}, true
	}
	err := it.Err
	if err == nil {
		err = unpack(&it.Message, m)
	}
	m.Topic, m.Subscription, m.Attempt = s.spec.Topic, s.spec.Name, it.Attempts+1
	switch {
	case err != nil:
		return lanes.Result{Doom: &lanes.Doom{Cause: err, Attempts: 1}}, true
	case m.Tombstone && !s.opts.Tombstones:
		return lanes.Result{Verdict: lanes.Tombstone}, true
	case s.opts.TTL > 0 && !m.Time.IsZero() && time.Since(m.Time) > s.opts.TTL:
		return lanes.Result{Verdict: lanes.Expired}, true
	}
	return lanes.Result{}, false
}

// judge turns a handler's result into the scheduler's, dead-lettering if it must.
func (s *subscription) judge(it *lanes.Item, err error) lanes.Result {
	if err == nil {
		return lanes.Result{Verdict: lanes.Handled}
	}
	outcome, delay := handler.OutcomeOf(err)
	// The error may be a nil pointer whose Error panics; fmt survives that.
	err = errors.New(clip(fmt.Sprint(err)))
	result, failures := lanes.Result{Verdict: lanes.Retry, Delay: delay, Err: err}, it.Attempts+1
	switch {
	case outcome == handler.OutcomeIgnored:
		return lanes.Result{Verdict: lanes.Ignored}
	case it.Context().Err() != nil:
		// The bus cancelled it, which is no fault of the message.
		return lanes.Result{Verdict: lanes.Held}
	case outcome == handler.OutcomeUnavailable:
		result.Verdict, failures = lanes.Unavailable, it.Setbacks+1
	case outcome == handler.OutcomePermanent, s.opts.Retry.MaxAttempts != Forever && failures >= s.opts.Retry.MaxAttempts:
		return s.deadLetter(it, &lanes.Doom{Cause: err, Attempts: failures})
	}
	if delay == 0 {
		result.Delay = backoff.Policy{Min: s.opts.Retry.Delay, Max: s.opts.Retry.MaxDelay}.Delay(failures)
	}
	return result
}
