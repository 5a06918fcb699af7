package lanes

import (
	"cmp"
	"slices"
	"time"
)

// Snapshot is the scheduler's state at one moment.
type Snapshot struct {
	Counts   [verdicts]int64
	InFlight int
	Running  int
	Windows  []WindowState // by partition
	Lanes    []LaneState   // held longest first
}

// WindowState describes one owned partition.
type WindowState struct {
	Partition int
	InFlight  int

	// Oldest is the earliest publish time among its unfinished messages.
	Oldest time.Time

	// FullFor is how long it has been full and taken nothing. FirstKey is the
	// key of its oldest message.
	FullFor  time.Duration
	FirstKey string
}

// LaneState describes a lane by its first message.
type LaneState struct {
	Key       string
	ID        string
	Partition int
	Waiting   int
	HeldFor   time.Duration
	Attempts  int
	Setbacks  int
	Setback   Result
	Overdue   bool // its attempt has run for well over its timeout

	// RunningFor is how long its attempt has run, at least.
	RunningFor time.Duration
}

// overdueGrace is the time that a handler gets to notice its timeout.
const overdueGrace = time.Second

// Snapshot walks every unfinished message, so it is not for the hot path.
func (s *Scheduler) Snapshot() Snapshot {
	snap := s.collect(time.Now())
	slices.SortFunc(snap.Windows, func(a, b WindowState) int { return cmp.Compare(a.Partition, b.Partition) })
	slices.SortFunc(snap.Lanes, func(a, b LaneState) int {
		return cmp.Or(cmp.Compare(b.HeldFor, a.HeldFor), cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(a.Key, b.Key))
	})
	return snap
}

func (s *Scheduler) collect(now time.Time) Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snap := Snapshot{Counts: s.counts, Running: s.running}
	for _, l := range s.lanes {
		if l.head != nil {
			snap.Lanes = append(snap.Lanes, s.describe(l, now))
		}
	}
	for w := range s.windows {
		state := WindowState{Partition: w.partition, InFlight: w.count}
		if w.full() {
			state.FullFor, state.FirstKey = now.Sub(w.moved), w.head.Key
		}
		for it := w.head; it != nil; it = it.next {
			if !it.Time.IsZero() && (state.Oldest.IsZero() || it.Time.Before(state.Oldest)) {
				state.Oldest = it.Time
			}
			if l := it.lane; l != nil && l.key == "" && (it.running || l.setback.Err != nil) {
				snap.Lanes = append(snap.Lanes, s.describe(l, now))
			}
		}
		snap.InFlight += w.count
		snap.Windows = append(snap.Windows, state)
	}
	return snap
}

func (s *Scheduler) describe(l *lane, now time.Time) LaneState {
	it := l.head
	var (
		runningFor time.Duration
		overdue    bool
	)
	if it.running {
		if l.started.IsZero() {
			l.started = now
		}
		runningFor = now.Sub(l.started)
		if clock := l.job.Clock.Load(); clock != nil {
			deadline, _ := clock.Deadline()
			overdue = now.Sub(deadline) > overdueGrace
		}
	}
	return LaneState{
		Key: it.Key, ID: it.ID, Partition: it.window.partition,
		Waiting: l.size, HeldFor: now.Sub(it.arrived),
		Attempts: it.Attempts, Setbacks: it.Setbacks, Setback: l.setback,
		Overdue: overdue, RunningFor: runningFor,
	}
}
