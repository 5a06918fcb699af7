package membership

import "time"

const (
	// AnnouncementLifetime keeps announcements from piling up in a slot that nobody has.
	AnnouncementLifetime = time.Second

	// reviewPace is jittered, so that two members do not keep reaching for a slot together.
	// It is shorter than an announcement's life, so that a review sees one that nobody takes.
	reviewPace = 500 * time.Millisecond

	// missingSlotPause spares the broker's log, which records each failed inspection.
	missingSlotPause = 15 * time.Second
)

type slotState struct {
	own       int  // the number of queues, if it stands by
	entered   bool // it consumes from that slot
	shared    bool // the slot has absent consumers too, which may return
	lost      bool // the broker has ended its consumer there
	contested bool // another member has announced the same slot

	missing  []time.Time // when each slot was last found missing
	reviewAt time.Time   // zero if no review is planned
}

// occupancy is what an inspection of a slot shows. A slot that is missing is neither free nor taken.
type occupancy struct {
	free, taken bool
	consumers   int // of a free slot, these are the absent ones
}

func (m *Machine) standingBy() bool { return m.slots.own == m.cfg.Queues }

func (e SlotLost) apply(m *Machine) {
	// A queue still answers an inspection while it is being deleted, and the broker
	// drops the whole connection of whoever consumes from it then.
	m.slots.missing[e.Slot] = m.now
	m.slots.lost = m.slots.lost || m.slots.entered && e.Slot == m.slots.own
}

func (m *Machine) vacate() {
	s := &m.slots
	if s.entered {
		m.emit(LeaveSlot{s.own})
	}
	s.own, s.entered, s.shared, s.lost, s.contested = m.cfg.Queues, false, false, false, false
}

// crowded gives false once the member is known to be its slot's only consumer.
func (m *Machine) crowded(then func(bool)) {
	m.inspect(m.slots.own, func(seen occupancy) { then(seen.consumers != 1) })
}

func (m *Machine) resolveContest() {
	m.slots.contested = false
	m.crowded(func(crowded bool) {
		if crowded {
			m.vacate()
			m.review()
		}
	})
}

func (m *Machine) reviewOnSchedule() {
	if !m.slots.shared {
		m.review()
		return
	}
	m.crowded(func(crowded bool) {
		m.slots.shared = crowded
		m.review()
	})
}

// review fills the lowest free slot. Of the members that have one only the last moves,
// so that one leaving disturbs as few as it can.
func (m *Machine) review() {
	before, company := m.slots.own, false
	finish := func() {
		m.standBy(func() { m.finishReview(before, company) })
	}
	var try func(slot int)
	try = func(slot int) {
		if slot == before {
			finish()
			return
		}
		m.inspect(slot, func(seen occupancy) {
			if company = company || seen.taken; !seen.free {
				try(slot + 1)
				return
			}
			m.anyTakenFrom(before+1, func(later bool) {
				if later {
					finish()
					return
				}
				m.take(slot, seen, func(took bool) {
					if took {
						finish()
					} else {
						try(slot + 1)
					}
				})
			})
		})
	}
	try(0)
}

// standBy enters the slot of those who stand by, if the member is in none.
func (m *Machine) standBy(then func()) {
	if m.slots.entered {
		then()
		return
	}
	m.inspect(m.cfg.Queues, func(seen occupancy) {
		if seen.free || seen.taken {
			m.take(m.cfg.Queues, seen, func(bool) { then() })
		} else {
			then()
		}
	})
}

func (m *Machine) finishReview(before int, company bool) {
	m.slots.reviewAt = time.Time{}
	if m.slots.own > 0 || m.slots.shared {
		m.slots.reviewAt = m.now.Add(m.jittered(reviewPace))
	}
	if m.slots.own == before && !m.standingBy() {
		return
	}
	for i, priority := range Priorities(m.slots.own, m.cfg.Queues) {
		m.queues[i].wanted = priority
		if m.standingBy() && company {
			m.rivalled(i, reservePriority) // it may miss announcements, and any slot outranks it
		}
		m.releaseIfDue(i)
	}
}

func (m *Machine) anyTakenFrom(slot int, then func(bool)) {
	if slot >= m.cfg.Queues {
		then(false)
		return
	}
	m.inspect(slot, func(seen occupancy) {
		if seen.taken {
			then(true)
		} else {
			m.anyTakenFrom(slot+1, then)
		}
	})
}

func (m *Machine) inspect(slot int, then func(occupancy)) {
	if m.now.Sub(m.slots.missing[slot]) < missingSlotPause {
		then(occupancy{})
		return
	}
	m.request(InspectSlot{slot}, func(r Reply) {
		if r.Failed {
			m.slots.missing[slot] = m.now
			then(occupancy{})
			return
		}
		// The consumers of a node that is down are counted until it returns. They are
		// sent nothing, so an announcement that waits in the slot gives them away.
		taken := r.Consumers > 0 && r.Messages == 0
		then(occupancy{free: !taken, taken: taken, consumers: r.Consumers})
	})
}

func (m *Machine) take(slot int, seen occupancy, then func(took bool)) {
	m.request(EnterSlot{slot}, func(r Reply) {
		if r.Failed {
			then(false)
			return
		}
		// A quorum queue has no exclusive consumers. Of two who enter together, at
		// least the later one sees both.
		m.request(InspectSlot{slot}, func(r Reply) {
			if r.Consumers != seen.consumers+1 && slot < m.cfg.Queues {
				m.emit(LeaveSlot{slot})
				then(false)
				return
			}
			m.vacate()
			m.slots.own, m.slots.entered = slot, true
			m.slots.shared = seen.consumers > 0 && !m.standingBy()
			m.slots.lost = m.now.Sub(m.slots.missing[slot]) < missingSlotPause
			then(true)
		})
	})
}
