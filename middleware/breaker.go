package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/lanebus/lanebus/handler"
)

const (
	defaultBreakerFailures = 10
	defaultBreakerOpenFor  = 10 * time.Second
)

// ErrCircuitOpen is the cause with which [CircuitBreaker] holds a message back.
var ErrCircuitOpen = errors.New("the circuit is open")

// errNoEvidence is a result that says nothing about the dependency.
var errNoEvidence = errors.New("no evidence")

// BreakerOptions configures [CircuitBreaker]. Nil and the zero value mean the defaults.
type BreakerOptions struct {
	// Name is the dependency's, for the log and the health check. Empty means "handler".
	Name string

	// Failures is how many in a row open the circuit. 0 means 10. Keep it above
	// Retry.MaxAttempts, so that one bad message cannot open it.
	Failures int

	// OpenFor is the pause before each trial. 0 means 10 s.
	OpenFor time.Duration

	// IsFailure picks the retryable errors that speak of the dependency. Nil
	// means all of them. Permanent and ignored messages never count.
	IsFailure func(error) bool

	// Logger gets the opening and the closing. Nil means [slog.Default].
	Logger *slog.Logger
}

// CircuitBreaker stops calling a handler whose dependency keeps failing. While
// the circuit is open, messages wait in their lanes and use no attempts; now
// and then one goes through as a trial, which is free too, and a success closes
// the circuit.
//
// All subscriptions that are given one returned value share its circuit.
// It panics if an option is negative.
func CircuitBreaker(opts *BreakerOptions) handler.Middleware {
	b := &breaker{BreakerOptions: *cmp.Or(opts, &BreakerOptions{})}
	if b.Failures < 0 || b.OpenFor < 0 {
		panic(fmt.Sprintf("middleware: the circuit breaker's Failures is %d and its OpenFor %v, want 0 or more", b.Failures, b.OpenFor))
	}
	b.Name = cmp.Or(b.Name, "handler")
	b.Failures = cmp.Or(b.Failures, defaultBreakerFailures)
	b.OpenFor = cmp.Or(b.OpenFor, defaultBreakerOpenFor)
	b.errOpen = handler.Unavailable(fmt.Errorf("middleware: %s: %w", b.Name, ErrCircuitOpen))
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:       b.OpenFor,
		ReadyToTrip:   func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= b.Failures },
		IsExcluded:    func(err error) bool { return errors.Is(err, errNoEvidence) },
		OnStateChange: func(_ string, from, to gobreaker.State) { b.logChange(from, to) },
	})
	return func(next handler.Raw) handler.Raw {
		return func(ctx context.Context, m handler.Message[[]byte]) error { return b.call(ctx, m, next) }
	}
}

type breaker struct {
	BreakerOptions
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
	errOpen error

	mu         sync.Mutex
	endTrial   func(error) // takes the first result only
	trialBegan time.Time
}

// allow lets a further trial join one that has run for OpenFor, because a trial
// that hangs would otherwise hold back every key.
func (b *breaker) allow() (report func(error), ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	done, err := b.circuit.Allow()
	switch {
	case err == nil && b.circuit.State() == gobreaker.StateHalfOpen:
		var once sync.Once
		b.endTrial, b.trialBegan = func(failure error) { once.Do(func() { done(failure) }) }, time.Now()
		return b.endTrial, true
	case errors.Is(err, gobreaker.ErrTooManyRequests) && time.Since(b.trialBegan) >= b.OpenFor:
		b.trialBegan = time.Now()
		end := b.endTrial
		return func(failure error) {
			if !errors.Is(failure, errNoEvidence) {
				end(failure)
			}
		}, true
	}
	return done, err == nil
}

func (b *breaker) call(ctx context.Context, m handler.Message[[]byte], next handler.Raw) (err error) {
	report, ok := b.allow()
	if !ok {
		return b.errOpen
	}
	// A trial that is never reported would keep the circuit half open for ever.
	failure := errAborted
	defer func() {
		report(failure)
		if err != nil && !errors.Is(failure, errNoEvidence) && b.circuit.State() != gobreaker.StateClosed {
			err = handler.Unavailable(err)
		}
	}()
	err = next(ctx, m)
	failure = b.evidence(ctx, err)
	return err
}

// evidence returns nil for a success, errNoEvidence, or the dependency's failure.
func (b *breaker) evidence(ctx context.Context, err error) error {
	switch outcome, _ := handler.OutcomeOf(err); {
	case outcome == handler.OutcomeDone:
		return nil
	case outcome == handler.OutcomePermanent, outcome == handler.OutcomeIgnored,
		errors.Is(ctx.Err(), context.Canceled),
		errors.Is(err, handler.ErrHeld), errors.Is(err, errRateLimited), errors.Is(err, ErrCircuitOpen),
		b.IsFailure != nil && !b.IsFailure(err):
		return errNoEvidence
	default:
		return err
	}
}

func (b *breaker) logChange(from, to gobreaker.State) {
	log := cmp.Or(b.Logger, slog.Default())
	switch {
	case from == gobreaker.StateClosed:
		log.Warn("middleware: the circuit opened; messages are held back", "circuit", b.Name, "failures", b.Failures)
	case to == gobreaker.StateClosed:
		log.Info("middleware: the circuit closed", "circuit", b.Name)
	}
}
