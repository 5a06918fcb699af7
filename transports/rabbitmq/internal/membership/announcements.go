package membership

import (
	"encoding/json"
	"slices"
	"time"
)

const (
	// Version is that of the announcements that a member sends and understands.
	Version = 1

	// ReminderPace is the time between the repeats of an announcement. They last longer than
	// missingSlotPause, because a review that falls into an election can miss it.
	ReminderPace = 4 * time.Second
	reminders    = 5

	minRetryPause = 100 * time.Millisecond
	maxRetryPause = 2500 * time.Millisecond

	// absence is a delay that may mean that the broker has taken the member's node to be down.
	absence = 4 * time.Second
)

// Announcement tells the other members that one has begun to consume.
// Members of different releases exchange it, so its JSON never changes.
type Announcement struct {
	Version    int    `json:"v"`
	Member     string `json:"member"`
	Priorities []int  `json:"priorities"` // by queue, as the broker knows them

	// The rest comes from members that consume with no priority.
	Ranks []int `json:"ranks,omitempty"` // by queue: the priorities that its slot gives it
	Busy  []int `json:"busy,omitempty"`  // the queues that it has lately had messages of
	Ask   bool  `json:"ask,omitempty"`   // every member is to answer with an announcement
}

type announcer struct {
	wanted bool // there is news, which is sent until the broker confirms it
	ask    bool // the next announcement asks for answers

	sending, reminding bool
	retryPause         time.Duration
	retryAt            time.Time

	remindersLeft int
	remindAt      time.Time
	paired        bool // the next reminder is the second of a pair
}

func (a *announcer) deadline() time.Time {
	switch {
	case a.sending:
		return time.Time{}
	case a.wanted:
		return a.retryAt
	}
	return a.remindAt
}

// noticeAbsence announces again if something that was due at once has taken long. A member
// whose node was cut off gets its consumers back with no word to anyone, so whoever
// took its queues meanwhile would keep them, and it has missed what the others said.
func (m *Machine) noticeAbsence(since time.Time) {
	if m.now.Sub(since) > absence {
		m.announcer.wanted, m.announcer.ask = true, true
	}
}

func (m *Machine) announceIfDue() {
	a := &m.announcer
	// A member that shares its slot keeps announcing, so that one who returns to it moves.
	if a.remindersLeft == 0 && !m.slots.shared {
		a.remindAt = time.Time{}
	} else if a.remindAt.IsZero() {
		a.remindAt = m.now.Add(ReminderPace)
	}
	switch {
	case a.sending, a.wanted && m.now.Before(a.retryAt):
		return
	case a.wanted:
		a.wanted, a.reminding, a.remindersLeft = false, false, reminders
	case m.due(a.remindAt):
		a.reminding, a.remindAt = true, time.Time{}
		// A slot's consumers get its messages in turn, so two who share one and take
		// turns to announce could each hear only itself. Of a pair, the other gets one.
		if a.paired = m.slots.shared && !a.paired; a.paired {
			a.remindAt = m.now
		} else {
			a.remindersLeft = max(a.remindersLeft-1, 0)
		}
	default:
		return
	}
	a.sending = true
	m.emit(Announce{Body: m.announcement(), Reminder: a.reminding})
}

func (e Announced) apply(m *Machine) {
	a := &m.announcer
	if a.sending = false; !e.Failed {
		a.retryPause = 0
	} else if !a.reminding {
		a.retryPause = min(max(2*a.retryPause, minRetryPause), maxRetryPause)
		a.wanted, a.retryAt = true, m.now.Add(m.jittered(a.retryPause))
	}
}

func (m *Machine) announcement() []byte {
	a := Announcement{Version: Version, Member: m.cfg.ID}
	for i := range m.queues {
		a.Priorities = append(a.Priorities, m.queues[i].current)
	}
	if m.cfg.Level {
		a.Ranks, a.Priorities, a.Ask = a.Priorities, make([]int, len(m.queues)), m.announcer.ask
		for i := range m.queues {
			if m.busy(i) {
				a.Busy = append(a.Busy, i)
			}
		}
	}
	m.announcer.ask = false
	body, _ := json.Marshal(a) //nolint:errchkjson // numbers and a string cannot fail
	return body
}

func (e Heard) apply(m *Machine) {
	var a Announcement
	if json.Unmarshal(e.Body, &a) != nil || a.Version != Version || a.Member == m.cfg.ID || len(a.Priorities) != len(m.queues) {
		return
	}
	ranks := a.Priorities
	if len(a.Ranks) == len(ranks) {
		ranks = a.Ranks
	}
	for i := range m.queues {
		switch {
		case !m.cfg.Level:
			m.rivalled(i, a.Priorities[i])
		case a.Priorities[i] > StandbyPriority:
			m.queues[i].unverified = true
			m.rivalled(i, TopPriority) // the broker prefers it, whatever the slots say
		default:
			m.rivalled(i, ranks[i])
			// The broker gives a queue to whoever has waited longest, who may not know of this member.
			if slices.Contains(a.Busy, i) && ranks[i] < m.queues[i].current {
				m.announcer.wanted = true
			}
		}
	}
	if m.cfg.Level {
		m.watch.hear(m.now, &a)
		m.announcer.wanted = m.announcer.wanted || a.Ask
	}
	if !m.standingBy() && slices.Equal(ranks, Priorities(m.slots.own, len(m.queues))) {
		m.slots.contested = true
	}
}
