package bus

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/internal/safetext"
)

// scope is how much work a stall holds up.
type scope int

const (
	// scopeKey is only logged.
	scopeKey scope = iota
	// scopePartition fails Health: other keys are held up, or may be, but one
	// bad key could be the cause.
	scopePartition
	// scopeProcess fails Ready too.
	scopeProcess
)

type stall struct {
	err   error
	scope scope
}

const (
	subjectOverdue     = "a handler ignores its timeout"
	subjectDeadLetters = "dead letters cannot be stored"
	subjectUnavailable = "a dependency is unavailable"
	subjectFailing     = "a key keeps failing"
	subjectHung        = "a handler has not returned"
	subjectNoListener  = "no listener is free"
	subjectStalled     = "a stalled key crowds its partition"
)

var stallSubjects = [...]string{
	subjectOverdue, subjectDeadLetters, subjectUnavailable, subjectFailing, subjectHung, subjectNoListener, subjectStalled,
	subjectNoStore, subjectDrain, subjectParking,
}

// logFailingAfter lets a run of ordinary retries pass without a warning.
const logFailingAfter = 30 * time.Second

// stalls returns, by subject, what holds the subscription up inside this process.
func (s *subscription) stalls() map[string]stall {
	snap := s.lanes.Snapshot()
	byReason, byPartition := map[StuckReason][]stuckLane{}, map[int][]stuckLane{}
	for _, l := range s.stuckLanes(&snap) {
		if l.reason != StuckBusy {
			byReason[l.reason] = append(byReason[l.reason], l)
			if !l.Parked {
				byPartition[l.Partition] = append(byPartition[l.Partition], l)
			}
		}
	}

	found := map[string]stall{}
	if stuck := byReason[StuckOverdue]; stuck != nil {
		found[subjectOverdue] = stall{fmt.Errorf("%w, past the limit of %v", stuck[0].describe(), s.opts.Timeout), scopeOf(stuck)}
	}
	if stuck := byReason[StuckUnavailable]; stuck != nil {
		found[subjectUnavailable] = stall{stuck[0].describe(), scopeOf(stuck)}
	}
	if stuck := byReason[StuckDeadLetter]; stuck != nil {
		// Other keys' successes say nothing of the dead letters, which they do not need.
		found[subjectDeadLetters] = stall{stuck[0].describe(), max(scopeOf(stuck), scopePartition)}
	}
	if stuck := byReason[StuckFailing]; stuck != nil && stuck[0].lasted >= logFailingAfter {
		found[subjectFailing] = stall{stuck[0].describe(), scopeKey}
	}
	if stuck := byReason[StuckHung]; stuck != nil {
		err := fmt.Errorf("%w, and no Timeout is set", stuck[0].describe())
		found[subjectHung] = stall{err, scopeKey}
		if snap.Running == s.opts.ListenerCount && !slices.ContainsFunc(snap.Lanes, justStarted) {
			found[subjectNoListener] = stall{err, scopePartition}
		}
	}
	s.parkingStalls(found)
	for _, w := range snap.Windows {
		if err := crowdedBy(&w, byPartition[w.Partition]); err != nil {
			found[subjectStalled] = stall{err, scopePartition}
			break
		}
	}
	return found
}

func justStarted(l lanes.LaneState) bool { return l.Running && l.RunningFor < hungAfter }

// scopeOf blames the process only for what several keys meet while none
// succeeds, and a key only for what it meets alone while others succeed.
func scopeOf(stuck []stuckLane) scope {
	unexplained := 0
	for _, l := range stuck {
		if !l.OthersSucceed {
			unexplained++
		}
	}
	switch {
	case unexplained > 1:
		return scopeProcess
	case unexplained == 0 && len(stuck) == 1:
		return scopeKey
	}
	return scopePartition
}

// crowdedBy names the largest of the stuck lanes, if together they crowd the window.
func crowdedBy(w *lanes.WindowState, stuck []stuckLane) error {
	var (
		messages, bytes int
		largest         *stuckLane
	)
	for i, l := range stuck {
		if l.lasted < stuckAfter {
			continue
		}
		messages, bytes = messages+l.Waiting, bytes+l.Bytes
		if largest == nil || l.Waiting > largest.Waiting {
			largest = &stuck[i]
		}
	}
	if largest == nil || !crowds(w, messages, bytes) {
		return nil
	}
	return fmt.Errorf("%d messages wait behind key %q in partition %d: %w",
		largest.Waiting, safetext.Clip(largest.Key), w.Partition, largest.describe())
}

// describe gives the last error, the key and its age.
func (l stuckLane) describe() error {
	where := fmt.Sprintf("key %q has been %s for %v, at message %q", safetext.Clip(l.Key), l.reason.phrase(), l.lasted.Round(time.Second), safetext.Clip(l.ID))
	if l.Failure.Err == nil {
		return errors.New(where)
	}
	return fmt.Errorf("%w (%s)", l.Failure.Err, where)
}

func (r StuckReason) phrase() string {
	if r == StuckHung || r == StuckOverdue {
		return "in its handler"
	}
	return "failing"
}
