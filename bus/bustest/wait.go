package bustest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lanebus/lanebus/internal/backoff"
)

// outboxPoll paces the questions to an outbox, whose table gives no signal.
var outboxPoll = backoff.Policy{Min: time.Millisecond, Max: 50 * time.Millisecond}

// Wait returns once every subscription has finished every message, those that
// handlers published meanwhile included. A message that waits to be retried is
// not finished, and neither is a row in an outbox given to [Bus.Relay].
//
// If that takes longer than [Options.Timeout], it fails the test and says what
// is stuck. Call it from the test's own goroutine.
func (b *Bus) Wait() {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), b.timeout)
	defer cancel()
	if err := b.idle(ctx); err != nil {
		b.t.Fatalf("bustest: the bus is not idle after waiting up to %v: %v%s", b.timeout, err, b.unfinished())
	}
}

// idle needs the broker and the outboxes empty at the same moment. Only a
// publish can wake an idle broker, so it was still idle when the outboxes were
// asked if nothing was published in between.
func (b *Bus) idle(ctx context.Context) error {
	for polls := 0; ; {
		before, _ := b.broker.snapshot()
		if err := b.broker.Idle(ctx); err != nil {
			return errors.Join(err, b.outboxesEmpty(ctx))
		}
		waiting := b.outboxesEmpty(ctx)
		after, _ := b.broker.snapshot()
		switch {
		case len(after) != len(before):
			polls = 0
		case !errors.Is(waiting, errRowsWait):
			return waiting
		default:
			if polls++; !outboxPoll.Wait(ctx, polls) {
				return waiting
			}
		}
	}
}

func (b *Bus) unfinished() string {
	var report strings.Builder
	for _, s := range b.Stats() {
		if s.InFlight == 0 {
			continue
		}
		fmt.Fprintf(&report, "\nsubscription %q of %q has %d unfinished, %d running", s.Subscription, s.Topic, s.InFlight, s.Running)
		for _, k := range s.HeldKeys {
			fmt.Fprintf(&report, "\n\tkey %q, message %q, %d failed attempts", k.Key, k.ID, k.Attempts)
			if k.LastError != "" {
				fmt.Fprintf(&report, ": %s", k.LastError)
			}
		}
	}
	return report.String()
}
