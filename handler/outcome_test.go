package handler_test

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"github.com/lanebus/lanebus/handler"
)

func TestOutcomeOf(t *testing.T) {
	boom := errors.New("boom")
	for name, c := range map[string]struct {
		err     error
		outcome handler.Outcome
		delay   time.Duration
	}{
		"nil":                     {nil, handler.OutcomeDone, 0},
		"plain":                   {boom, handler.OutcomeRetry, 0},
		"nil pointer":             {(*fs.PathError)(nil), handler.OutcomeRetry, 0},
		"wrapped":                 {fmt.Errorf("x: %w", handler.Permanent(boom)), handler.OutcomePermanent, 0},
		"outermost wins":          {handler.Unavailable(handler.Permanent(boom)), handler.OutcomeUnavailable, 0},
		"inner delay":             {handler.Unavailable(handler.RetryAfter(time.Second, boom)), handler.OutcomeUnavailable, time.Second},
		"negative delay":          {handler.RetryAfter(-time.Second, boom), handler.OutcomeRetry, 0},
		"no cause still fails":    {handler.RetryAfter(time.Second, nil), handler.OutcomeRetry, time.Second},
		"ignored":                 {fmt.Errorf("x: %w", errors.Join(handler.Ignore("not mine"))), handler.OutcomeIgnored, 0},
		"ignore hides no failure": {errors.Join(handler.Ignore("not mine"), boom), handler.OutcomeRetry, 0},
	} {
		if outcome, delay := handler.OutcomeOf(c.err); outcome != c.outcome || delay != c.delay {
			t.Errorf("%s: got %v after %v, want %v after %v", name, outcome, delay, c.outcome, c.delay)
		}
	}
	if err := handler.Permanent(boom); !errors.Is(err, boom) || err.Error() != "boom" {
		t.Errorf("a mark hides its cause: %v", err)
	}
}

func ExampleOutcomeOf() {
	err := handler.RetryAfter(time.Minute, errors.New("rate limited"))
	fmt.Println(handler.OutcomeOf(fmt.Errorf("charge: %w", err)))
	// Output: retry 1m0s
}
