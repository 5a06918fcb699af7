package membership

import (
	"strconv"
	"time"
)

// Each channel keeps its own order, and races with the others.
const (
	slotChannel = iota
	publishChannel
	queueChannel // plus the queue
)

// member drives a machine as the transport does.
type member struct {
	w       *world
	machine *Machine

	gone     bool // the process has ended
	stopping bool
	frozen   bool // the process does not run
	down     bool // its node is cut off or dead
	held     []func()

	sent, received []time.Time // the latest arrival, by channel
	timer          time.Time
	entered        map[int]bool
	consumers      []*consumer // nil until it has looked for a slot
	stalls         int
}

func (w *world) join() {
	n := len(w.queues)
	m := &member{w: w, entered: map[int]bool{}, sent: make([]time.Time, queueChannel+n), received: make([]time.Time, queueChannel+n)}
	m.machine = New(Config{ID: strconv.Itoa(len(w.members)), Queues: n, Level: w.level, StopTimeout: 30 * time.Second, Seed: w.random.Uint64()})
	w.members = append(w.members, m)
	m.step(Start{})
}

// run does f in the member's process, when that next runs. What crosses the network also waits for its node.
func (m *member) run(network bool, f func()) {
	switch {
	case m.gone:
	case m.frozen || network && m.down:
		m.held = append(m.held, func() { m.run(network, f) })
	default:
		f()
	}
}

func (m *member) wake() {
	held := m.held
	m.frozen, m.down, m.held = false, false, nil
	for _, f := range held {
		f()
	}
}

func (m *member) travel(latest *time.Time, f func()) {
	if at := m.w.now.Add(m.w.latency()); at.After(*latest) {
		*latest = at
	}
	m.w.after(latest.Sub(m.w.now), func() { m.run(true, f) })
}

func (m *member) send(channel int, f func())    { m.travel(&m.sent[channel], f) }
func (m *member) receive(channel int, f func()) { m.travel(&m.received[channel], f) }

func (m *member) call(channel int, request func() Event) {
	m.send(channel, func() {
		reply := request()
		m.receive(channel, func() { m.step(reply) })
	})
}

func (m *member) step(e Event) {
	if m.stopping {
		return
	}
	for _, a := range m.machine.Step(m.w.now, e) {
		m.do(a)
	}
	if at := m.machine.Deadline(); !at.Equal(m.timer) {
		if m.timer = at; !at.IsZero() {
			m.w.after(at.Sub(m.w.now), func() {
				m.run(false, func() {
					if m.timer.Equal(at) {
						m.step(Tick{})
					}
				})
			})
		}
	}
	if m.consumers == nil && m.machine.resume == nil {
		m.consumers = make([]*consumer, len(m.w.queues))
		for queue := range m.consumers {
			m.consume(queue)
		}
	}
}

func (m *member) do(a Action) {
	w := m.w
	switch a := a.(type) {
	case InspectSlot:
		m.call(slotChannel, func() Event { return w.inspectSlot(a.Slot) })
	case InspectQueue:
		m.call(slotChannel, func() Event { return Reply{Messages: w.queues[a.Queue].ready} })
	case EnterSlot:
		w.changes++
		m.send(slotChannel, func() {
			reply := w.enterSlot(m, a.Slot)
			m.receive(slotChannel, func() {
				if !reply.Failed {
					m.entered[a.Slot] = true
				}
				m.step(reply)
			})
		})
	case LeaveSlot:
		delete(m.entered, a.Slot)
		m.send(slotChannel, func() { w.leaveSlot(m, a.Slot) })
	case Announce:
		w.changes++
		m.call(publishChannel, func() Event {
			if w.now.Before(w.refuseUntil) {
				return Announced{Failed: true}
			}
			w.fanOut(a.Body)
			return Announced{}
		})
	case Release:
		w.after(0, func() {
			m.run(false, func() {
				if m.machine.MustRelease(a.Queue) {
					m.consumers[a.Queue].release()
				}
			})
		})
	case ReportStall:
		if a.Stalled {
			m.stalls++
		} else {
			m.stalls--
		}
	}
}

func (m *member) consume(queue int) {
	if m.stopping {
		return
	}
	m.w.changes++
	q, priority := m.w.queues[queue], m.machine.Priority(queue)
	m.step(Consuming{Queue: queue, Priority: priority, Alone: m.machine.MustVerify(queue) && len(q.consumers) == 0})
	c := &consumer{member: m, queue: queue}
	if !m.w.level {
		c.priority = priority
	}
	m.consumers[queue] = c
	m.call(queueChannel+queue, func() Event {
		q.consumers = append(q.consumers, c)
		return Consumed{queue}
	})
}

func (c *consumer) handle(n int) {
	if c.closing {
		return
	}
	if c.unfinished += n; c.unfinished == n {
		c.step(Delivered{c.queue})
	}
	if c.w.queues[c.queue].backOff {
		return
	}
	c.w.after(c.w.upTo(100*time.Millisecond), func() {
		c.run(false, func() {
			if c.closing {
				return
			}
			if c.unfinished -= n; c.unfinished == 0 {
				c.step(Finished{c.queue})
			}
			c.send(queueChannel+c.queue, func() { c.unsettled = max(c.unsettled-n, 0) })
		})
	})
}

// release lets running handlers finish, closes the channel, and consumes again.
func (c *consumer) release() {
	if c.closing {
		return
	}
	c.closing = true
	c.step(Releasing{c.queue})
	c.w.after(c.w.upTo(300*time.Millisecond), func() {
		c.send(queueChannel+c.queue, func() {
			c.w.queues[c.queue].remove(c, false)
			c.receive(queueChannel+c.queue, func() {
				c.step(Released{c.queue})
				c.consume(c.queue)
			})
		})
	})
}

// stop leaves the slot at once, and the queues when it has drained.
func (m *member) stop() {
	m.stopping = true
	for slot := range m.w.slots {
		m.do(LeaveSlot{slot})
	}
	m.w.after(m.w.upTo(5*time.Second), func() {
		m.gone = true
		m.w.disconnect(m)
	})
}
