// Package membership decides how the members of a subscription share its queues.
//
// A subscription has a member slot for each queue. A member takes one by being its
// only consumer, gets its priorities from the slot's number, and hears there what the
// others announce. Those left over stand by: they share one more slot, only to be counted.
// Order never depends on any of this, so its faults do not stop consuming.
//
// A [Machine] is one member's side of that. It does no I/O and reads no clock: a driver
// gives it events and the time, and carries out the actions that it returns.
package membership

import (
	"math/rand/v2"
	"time"
)

// Config describes one member.
type Config struct {
	ID     string // differs from every other member's
	Queues int

	// Level says that it consumes with no priority, so that it never outranks
	// another consumer at the broker. Hand-overs then rest on announcements alone.
	Level bool

	// StopTimeout is how long a member that is stopping, and has no slot, may keep its queues.
	StopTimeout time.Duration

	Seed uint64 // of the jitter in its timers
}

// Machine is one member's state. It is not safe for concurrent use.
type Machine struct {
	cfg     Config
	random  *rand.Rand
	now     time.Time
	started bool
	actions []Action

	// At most one request awaits its Reply, and resume is the rest of the work that made it.
	resume func(Reply)
	asked  time.Time

	slots     slotState
	queues    []queueState
	announcer announcer
	watch     stallWatch
}

// New returns a member that stands by. Until [Start] it only keeps track of its
// consumers, which is all that a subscription with no slots needs.
func New(cfg Config) *Machine {
	m := &Machine{
		cfg:    cfg,
		random: rand.New(rand.NewPCG(cfg.Seed, 0)), //nolint:gosec // jitter is no secret
		slots:  slotState{own: cfg.Queues, missing: make([]time.Time, cfg.Queues+1)},
		queues: make([]queueState, cfg.Queues),
		watch:  stallWatch{queues: make([]watchedQueue, cfg.Queues), answers: map[string]time.Time{}},
	}
	for i := range m.queues {
		m.queues[i].current, m.queues[i].rival = NotConsuming, NotConsuming
	}
	return m
}

// Step applies an event, and returns what is to be done about it.
func (m *Machine) Step(now time.Time, e Event) []Action {
	m.now, m.actions = now, nil
	e.apply(m)
	if m.started {
		m.beginWork()
		m.announceIfDue()
	}
	return m.actions
}

// Deadline returns when the next [Tick] is due, or zero if none is.
func (m *Machine) Deadline() time.Time {
	at := m.announcer.deadline()
	if m.resume == nil {
		at = earlier(at, earlier(m.slots.reviewAt, m.watch.at))
	}
	return at
}

// beginWork starts whatever is due, unless a request is still unanswered.
func (m *Machine) beginWork() {
	for m.resume == nil {
		switch {
		case m.slots.lost:
			m.vacate()
			m.review()
		case m.slots.contested:
			m.resolveContest()
		case m.due(m.slots.reviewAt):
			m.noticeAbsence(m.slots.reviewAt)
			m.reviewOnSchedule()
		case m.due(m.watch.at):
			m.lookForStalls()
		default:
			return
		}
	}
}

func (m *Machine) emit(a Action) { m.actions = append(m.actions, a) }

func (m *Machine) request(a Action, then func(Reply)) {
	m.resume, m.asked = then, m.now
	m.emit(a)
}

func (m *Machine) due(at time.Time) bool { return !at.IsZero() && !m.now.Before(at) }

// jittered varies d by a fifth either way.
func (m *Machine) jittered(d time.Duration) time.Duration {
	return d - d/5 + time.Duration(m.random.Int64N(int64(2*d/5)+1))
}

// earlier takes zero to mean never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
