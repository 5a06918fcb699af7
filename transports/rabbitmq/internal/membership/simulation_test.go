package membership

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 100, "how many histories to simulate for each kind of broker")

const (
	// settleTime allows for a slot that was found missing, and a full run of reminders.
	settleTime = missingSlotPause + (reminders+1)*ReminderPace

	trafficPace = 500 * time.Millisecond
)

// world is a broker, its members and a clock. All that happens in it follows from one seed.
type world struct {
	random *rand.Rand
	now    time.Time
	agenda []appointment // latest first
	level  bool

	slots   []*slotQueue
	queues  []*dataQueue
	members []*member

	faultsUntil, slowUntil, lossUntil, refuseUntil time.Time

	changes int // announcements, and consumers of slots and queues
	history []string
}

type appointment struct {
	at time.Time
	do func()
}

func newWorld(seed uint64, level bool) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(0, 0).UTC(), level: level, slots: []*slotQueue{{}}}
	for range 1 + w.random.IntN(8) {
		w.slots, w.queues = append(w.slots, &slotQueue{}), append(w.queues, &dataQueue{backOff: w.random.IntN(3) == 0})
	}
	w.publish()
	return w
}

func (w *world) publish() {
	for _, q := range w.queues {
		q.ready++
		w.serveQueue(q)
	}
	w.after(trafficPace, w.publish)
}

func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(max(d, 0))
	i := sort.Search(len(w.agenda), func(i int) bool { return !w.agenda[i].at.After(at) })
	w.agenda = slices.Insert(w.agenda, i, appointment{at, do})
}

func (w *world) pass(d time.Duration) {
	end := w.now.Add(d)
	for last := len(w.agenda) - 1; !w.agenda[last].at.After(end); last = len(w.agenda) - 1 {
		next := w.agenda[last]
		w.agenda, w.now = w.agenda[:last], next.at
		next.do()
	}
	w.now = end
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

func (w *world) latency() time.Duration {
	if w.now.Before(w.slowUntil) && w.random.IntN(4) == 0 {
		return w.upTo(1500 * time.Millisecond)
	}
	return time.Millisecond + w.upTo(8*time.Millisecond)
}

func (w *world) live() []*member {
	return slices.DeleteFunc(slices.Clone(w.members), func(m *member) bool { return m.gone || m.stopping || m.frozen || m.down })
}

// lasting notes a fault, and returns how long it is to last.
func (w *world) lasting(what string, limit time.Duration) time.Duration {
	d := w.upTo(limit)
	if end := w.now.Add(d); end.After(w.faultsUntil) {
		w.faultsUntil = end
	}
	w.history = append(w.history, fmt.Sprintf("%s %s, %v", w.now.Format("04:05.000"), what, d.Round(time.Millisecond)))
	return d
}

func (w *world) disturb() {
	live, kind := w.live(), w.random.IntN(12)
	if len(live) < 2 || kind < 3 {
		for range 1 + w.random.IntN(3) {
			w.after(w.lasting("a member joins", 10*time.Millisecond), w.join)
		}
		return
	}
	m := live[w.random.IntN(len(live))]
	who := fmt.Sprintf("member %s in slot %d ", m.machine.cfg.ID, m.machine.slots.own)
	switch kind {
	case 3:
		w.lasting(who+"stops", 1)
		m.stop()
	case 4:
		m.gone = true
		w.after(w.lasting(who+"dies", 20*time.Second), func() { w.disconnect(m) })
	case 5:
		w.lasting(who+"dies with its node", 1)
		m.gone, m.down = true, true
	case 6:
		m.frozen = true
		w.after(w.lasting(who+"freezes", 30*time.Second), m.wake)
	case 7: // the broker takes some seconds to call a node down
		m.frozen = true
		w.after(5*time.Second, func() {
			m.frozen, m.down = false, true
			m.run(false, func() { m.step(Tick{}) })
			w.after(w.lasting(who+"is cut off", 40*time.Second), m.wake)
		})
	case 8:
		slot := w.random.IntN(len(w.slots))
		w.deleteSlot(slot)
		w.after(w.lasting(fmt.Sprint("slot ", slot, " is deleted"), 15*time.Second), func() { w.slots[slot].deleted = false })
	case 9: // an election; the protocol does not outlast the loss of every reminder
		if w.now.Sub(w.lossUntil) > 2*ReminderPace {
			w.lossUntil = w.now.Add(w.lasting("announcements are lost", missingSlotPause))
		}
	case 10:
		w.refuseUntil = w.now.Add(w.lasting("announcements are refused", 30*time.Second))
	case 11:
		w.slowUntil = w.now.Add(w.lasting("the network is slow", 15*time.Second))
	}
}

// spread returns an error unless each queue flows to one live member, and they have equal numbers.
func (w *world) spread() error {
	live := w.live()
	counts := make([]int, len(live))
	for i, q := range w.queues {
		if q.active == nil || !slices.Contains(live, q.active.member) {
			return fmt.Errorf("queue %d has no owner", i)
		}
		if w.now.Sub(q.active.lastDelivery) > 2*trafficPace {
			return fmt.Errorf("queue %d is stalled at member %s", i, q.active.machine.cfg.ID)
		}
		counts[slices.Index(live, q.active.member)]++
	}
	if slices.Max(counts)-slices.Min(counts) > 1 {
		return fmt.Errorf("the spread is %v", counts)
	}
	return nil
}

func (w *world) simulate() error {
	for range 2 + w.random.IntN(14) {
		w.disturb()
		w.pass(w.upTo([]time.Duration{20 * time.Millisecond, 2 * time.Second, 25 * time.Second}[w.random.IntN(3)]))
	}
	w.pass(5 * time.Second)
	w.pass(max(w.faultsUntil.Sub(w.now), 0) + settleTime)
	if err := w.spread(); err != nil {
		return fmt.Errorf("after the faults: %w", err)
	}

	// Whoever shares a slot with a dead node's consumer goes on announcing until that node is back.
	for _, m := range w.members {
		if m.gone {
			w.disconnect(m)
		}
	}
	w.pass(2 * settleTime)
	before := w.changes
	w.pass(vouchLife + watchPace)
	if w.changes != before {
		return fmt.Errorf("at rest: %d announcements and new consumers", w.changes-before)
	}
	for i, m := range w.live() {
		if m.stalls != 0 || len(m.entered) != 1 {
			return fmt.Errorf("at rest: live member %d reports %d stalls, and is in slots %v", i, m.stalls, m.entered)
		}
	}
	for slot := range w.queues {
		if got, want := len(w.slots[slot].consumers), min(max(len(w.live())-slot, 0), 1); got != want {
			return fmt.Errorf("at rest: slot %d has %d members, want %d", slot, got, want)
		}
	}
	return w.spread()
}

func (w *world) String() string {
	lines := slices.Clone(w.history)
	for _, m := range w.live() {
		lines = append(lines, fmt.Sprintf("member %s is in slot %d", m.machine.cfg.ID, m.machine.slots.own))
	}
	for i, q := range w.queues {
		if q.active != nil {
			lines = append(lines, fmt.Sprintf("queue %d (back-off %t) is with member %s", i, q.backOff, q.active.machine.cfg.ID))
		}
	}
	return strings.Join(lines, "\n")
}

func TestAfterAnyFaultsTheSpreadIsEvenAndTheMembersFallQuiet(t *testing.T) {
	t.Parallel()
	for name, level := range map[string]bool{"with priorities": false, "level": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			failures := 0
			for seed := range *seeds {
				w := newWorld(seed, level)
				if err := w.simulate(); err != nil {
					if failures++; failures <= 3 {
						t.Errorf("seed %d: %v\n%v", seed, err, w)
					}
				}
			}
			if failures > 0 {
				t.Errorf("%d of %d seeds fail", failures, *seeds)
			}
		})
	}
}

func TestQueueThatAStrangerHoldsIsReportedUntilItIsFree(t *testing.T) {
	t.Parallel()
	for members := 1; members <= 3; members++ {
		w := newWorld(uint64(members), true)
		stranger := &consumer{member: &member{w: w, gone: true, received: make([]time.Time, queueChannel+1)}, priority: TopPriority}
		q := w.queues[0]
		// It has no room left, so messages wait.
		q.consumers, q.active, stranger.unsettled = []*consumer{stranger, {member: stranger.member, priority: TopPriority}}, stranger, 1
		stranger.priority--
		for range members {
			w.join()
		}
		stalls := func() (n int) {
			for _, m := range w.members {
				n += m.stalls
			}
			return n
		}
		if w.pass(25 * time.Second); stalls() != 0 {
			t.Errorf("%d members report a stall sooner than a member may take to stop", members)
		}
		if w.pass(settleTime); stalls() != min(members, len(w.queues)) {
			t.Errorf("%d of %d members report the stall", stalls(), members)
		}
		w.disconnect(stranger.member)
		if w.pass(settleTime); stalls() != 0 {
			t.Errorf("%d of %d members still report the stall", stalls(), members)
		}
	}
}
