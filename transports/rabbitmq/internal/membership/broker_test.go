package membership

import (
	"slices"
	"time"
)

// The model of the broker. It keeps what the protocol rests on, or suffers from.

// slotQueue is a quorum queue with competing consumers that acknowledge nothing, and a TTL.
type slotQueue struct {
	deleted   bool
	consumers []*member // in turn; those of a node that is down are counted, and sent nothing
	waiting   []waitingMessage
}

type waitingMessage struct {
	body    []byte
	expires time.Time
}

// dataQueue has a single active consumer.
type dataQueue struct {
	consumers []*consumer // longest waiting first
	active    *consumer
	ready     int
	backOff   bool // a key keeps failing, so whoever has its message never settles it
}

type consumer struct {
	*member
	queue, priority int
	unsettled       int  // as the broker sees it
	unfinished      int  // as the member does
	closing         bool // the member reads no more from it
	lastDelivery    time.Time
}

func (w *world) fanOut(body []byte) {
	for i, s := range w.slots {
		if !s.deleted && (!w.now.Before(w.lossUntil) || w.random.IntN(4) == 0) {
			s.waiting = append(s.waiting, waitingMessage{body, w.now.Add(AnnouncementLifetime)})
			w.serveSlot(i)
		}
	}
}

func (w *world) serveSlot(slot int) {
	s := w.slots[slot]
	s.waiting = slices.DeleteFunc(s.waiting, func(m waitingMessage) bool { return w.now.After(m.expires) })
	for len(s.waiting) > 0 {
		i := slices.IndexFunc(s.consumers, func(m *member) bool { return !m.down })
		if i < 0 {
			return
		}
		m, body := s.consumers[i], s.waiting[0].body
		s.consumers, s.waiting = append(slices.Delete(s.consumers, i, i+1), m), s.waiting[1:]
		m.receive(slotChannel, func() {
			if m.entered[slot] {
				m.step(Heard{body})
			}
		})
	}
}

func (w *world) inspectSlot(slot int) Reply {
	w.serveSlot(slot)
	s := w.slots[slot]
	return Reply{Failed: s.deleted, Consumers: len(s.consumers), Messages: len(s.waiting)}
}

func (w *world) enterSlot(m *member, slot int) Reply {
	s := w.slots[slot]
	if !s.deleted {
		s.consumers = append(s.consumers, m)
		w.after(0, func() { w.serveSlot(slot) }) // behind the reply
	}
	return Reply{Failed: s.deleted}
}

func (w *world) leaveSlot(m *member, slot int) {
	s := w.slots[slot]
	s.consumers = slices.DeleteFunc(s.consumers, func(other *member) bool { return other == m })
}

func (w *world) deleteSlot(slot int) {
	for _, m := range w.slots[slot].consumers {
		m.receive(slotChannel, func() {
			if m.entered[slot] {
				m.step(SlotLost{slot})
			}
		})
	}
	*w.slots[slot] = slotQueue{deleted: true}
}

// serveQueue prefers the highest priority, then whoever has waited longest. An outranked
// consumer is sent nothing more, and stays active until it has nothing unsettled.
func (w *world) serveQueue(q *dataQueue) {
	if q.active != nil && q.active.down {
		q.remove(q.active, true)
	}
	best := q.active
	for _, c := range q.consumers {
		if !c.down && (best == nil || c.priority > best.priority) {
			best = c
		}
	}
	if best != q.active {
		if q.active != nil && q.active.unsettled > 0 {
			return
		}
		if q.active != nil {
			q.remove(q.active, true)
		}
		q.active = best
	}
	if c := q.active; c != nil && q.ready > 0 {
		n := q.ready
		c.unsettled, q.ready, c.lastDelivery = c.unsettled+n, 0, w.now
		c.receive(queueChannel+c.queue, func() { c.handle(n) })
	}
}

// remove takes back a consumer's messages, and with wait puts it last in line.
func (q *dataQueue) remove(c *consumer, wait bool) {
	q.consumers = slices.DeleteFunc(q.consumers, func(other *consumer) bool { return other == c })
	if q.ready, c.unsettled = q.ready+c.unsettled, 0; q.active == c {
		q.active = nil
	}
	if wait {
		q.consumers = append(q.consumers, c)
	}
}

// disconnect is the broker noticing that a connection has gone.
func (w *world) disconnect(m *member) {
	for slot := range w.slots {
		w.leaveSlot(m, slot)
	}
	for _, q := range w.queues {
		for _, c := range slices.Clone(q.consumers) {
			if c.member == m {
				q.remove(c, false)
			}
		}
	}
}
