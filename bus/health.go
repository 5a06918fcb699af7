package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/transports"
)

const (
	watchInterval = time.Second

	// stallAfter is how long a full window may take nothing before it is a fault.
	stallAfter = 30 * time.Second

	// outageAfter is how many Unavailable results in a row make an outage, as
	// opposed to a blip or a wait for a twin.
	outageAfter = 3

	// hungAfter is how long an attempt with no timeout may run before it is logged.
	hungAfter = time.Minute

	pingTimeout = 5 * time.Second
)

const (
	subjectOverdue     = "a handler ignores its timeout"
	subjectUnburied    = "dead letters cannot be stored"
	subjectUnavailable = "a dependency is unavailable"
	subjectStalled     = "a partition is stalled"

	// These hold up one key, as the options allow, so they are only logged.
	subjectFailing = "a message keeps failing"
	subjectHung    = "a handler has not returned"
)

// Health returns nil if the broker answers and no subscription is held up.
// Otherwise it names each fault: a lost connection, rejected commits, a
// dependency that stays unavailable, dead letters that cannot be stored, a
// handler that ignores its timeout, or a partition that has stopped moving.
// All of these pass by themselves once their cause does, except [ErrClosed].
//
// One key that keeps failing, or whose handler hangs with no timeout, is logged.
// It becomes a fault here once its backlog stops the partition.
func (b *Bus) Health(ctx context.Context) error {
	if b.closed.Load() {
		return fmt.Errorf("bus: %w", ErrClosed)
	}
	var faults []error
	if pinger, ok := b.transport.(transports.Pinger); ok {
		ctx, cancel := context.WithTimeout(ctx, pingTimeout)
		defer cancel()
		if err := pinger.Ping(ctx); err != nil {
			faults = append(faults, fmt.Errorf("bus: cannot publish: %w", err))
		}
	}
	for _, s := range b.subscriptions() {
		found := s.stalls()
		delete(found, subjectFailing)
		delete(found, subjectHung)
		s.mu.Lock()
		maps.Copy(found, s.troubles)
		s.mu.Unlock()
		for _, subject := range slices.Sorted(maps.Keys(found)) {
			faults = append(faults, fmt.Errorf("bus: subscription %q of %q: %s: %w", s.spec.Name, s.spec.Topic, subject, found[subject]))
		}
	}
	return errors.Join(faults...)
}

// watch logs the start and the end of each stall, until ctx ends.
func (b *Bus) watch(ctx context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	logged := map[*subscription]map[string]error{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for _, s := range b.subscriptions() {
			stalls := s.stalls()
			for _, subject := range [...]string{subjectOverdue, subjectUnburied, subjectUnavailable, subjectStalled, subjectFailing, subjectHung} {
				s.logChange(subject, logged[s][subject], stalls[subject])
			}
			logged[s] = stalls
		}
	}
}

// stalls returns, by subject, what holds the subscription up inside this process.
func (s *subscription) stalls() map[string]error {
	found := map[string]error{}
	note := func(subject, format string, args ...any) {
		if found[subject] == nil {
			found[subject] = fmt.Errorf(format, args...)
		}
	}
	snap := s.lanes.Snapshot()
	for _, l := range snap.Lanes {
		switch {
		case l.Overdue:
			note(subjectOverdue, "key %q waits for it, past the limit of %v", clip(l.Key), s.opts.Timeout)
		case l.Setback.Verdict == lanes.Unburied:
			note(subjectUnburied, "%w", l.Setback.Err)
		case l.Setback.Verdict == lanes.Unavailable && l.Setbacks >= outageAfter:
			note(subjectUnavailable, "%w", l.Setback.Err)
		case l.Setback.Verdict == lanes.Retry && l.Attempts >= defaultMaxAttempts && l.HeldFor >= stallAfter:
			note(subjectFailing, "key %q waits for message %q, after %d attempts: %w", clip(l.Key), clip(l.ID), l.Attempts, l.Setback.Err)
		case s.opts.Timeout == 0 && l.RunningFor >= hungAfter:
			note(subjectHung, "key %q has waited over %v for message %q, and no Timeout is set", clip(l.Key), hungAfter, clip(l.ID))
		}
	}
	for _, w := range snap.Windows {
		if w.FullFor >= stallAfter {
			note(subjectStalled, "the window of partition %d has been full for %v, behind key %q",
				w.Partition, w.FullFor.Round(time.Second), clip(w.FirstKey))
		}
	}
	return found
}
