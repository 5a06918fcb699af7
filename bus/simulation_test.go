package bus_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/transports"
)

const (
	simPartitions = 2
	simSession    = 4 * time.Second
	simTick       = 20 * time.Millisecond
)

var errDead = errors.New("the process is dead")

// world runs real buses over a simulated broker and a store in memory. A process
// can crash or freeze before and after each call of the store, and in a handler.
type world struct {
	*testing.T
	lot     parking.Lot
	isLog   bool
	batch   int
	handle  func(p *process, key string, seq int) error
	closing sync.WaitGroup

	mu        sync.Mutex
	rand      *rand.Rand
	faultRate float64
	logs      [simPartitions][]*record
	owners    [simPartitions]*process
	processes []*process
	sent      map[string]int
	done      map[string]int // the highest that succeeded
	running   map[string][]*attemptOf
	repeats   int
}

type record struct {
	transports.Message
	acked, delivered bool
}

type attemptOf struct {
	*process
	ctx    context.Context //nolint:containedctx // says whether the attempt still has its rights
	frozen int             // how often the process had frozen when it began
}

// process is one member, and its connection to the broker.
type process struct {
	transports.Transport // what the simulation never calls
	w                    *world
	bus                  *bus.Bus

	// The world's mutex guards these.
	dead, leaving bool
	freezes       int
	thaw, seen    time.Time
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		T: t, lot: new(parking.Memory).Lot(parking.Subscription{}), rand: rand.New(rand.NewPCG(seed, 0)),
		sent: map[string]int{}, done: map[string]int{}, running: map[string][]*attemptOf{},
	}
	w.isLog, w.batch = seed%2 == 0, int(seed/2%3/2)*4
	return w
}

func (w *world) draw(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.rand.IntN(n)
}

func (w *world) publish(key string, n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for range n {
		w.sent[key]++
		text, log := fmt.Sprint(key, " ", w.sent[key]), &w.logs[int(key[0])%simPartitions]
		*log = append(*log, &record{Message: transports.Message{ID: text, Key: key, Body: []byte(text)}})
	}
}

func (w *world) join() *process {
	p := &process{w: w, seen: time.Now()}
	b, err := bus.New(p, &bus.Options{Logger: quiet})
	topic := bus.Topic[[]byte]{Name: "sim"}
	opts := &bus.SubscribeOptions{
		Window: 12, ListenerCount: 6, Retry: bus.Retry{MaxAttempts: 2},
		Parking: lotStore{&hookedLot{w.lot, func(context.Context, string, bool) error { return p.hazard(true) }}},
	}
	if w.batch == 0 {
		err = errors.Join(err, topic.Subscribe(w.Context(), b, "sub", p.handle, opts))
	} else {
		err = errors.Join(err, topic.SubscribeBatch(w.Context(), b, "sub", p.handleBatch, bus.Batch{Size: w.batch}, opts))
	}
	if err != nil {
		w.Fatal(err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	p.bus, w.processes = b, append(w.processes, p)
	w.closing.Go(func() { _ = b.Run(context.Background()) }) // it fails only if closed first
	return p
}

// end stops p, cleanly unless it is dead. The caller holds the mutex.
func (p *process) end() {
	if !p.leaving {
		p.leaving = true
		p.w.closing.Go(func() { _ = p.bus.Close() })
	}
}

func (p *process) crash() {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	p.dead = true
	p.end()
}

// awake waits out a freeze, and reports whether the process is alive.
func (p *process) awake() bool {
	for {
		p.w.mu.Lock()
		left, dead := time.Until(p.thaw), p.dead
		p.w.mu.Unlock()
		if left <= 0 || dead {
			return !dead
		}
		time.Sleep(left)
	}
}

// hazard is a place where anything can happen.
func (p *process) hazard(canFail bool) (err error) {
	w := p.w
	w.mu.Lock()
	delay := time.Duration(w.rand.IntN(3)) * time.Millisecond
	if w.rand.Float64() < w.faultRate {
		switch fault := w.rand.IntN(6); {
		case fault == 0:
			p.dead = true
			p.end()
		case fault == 1:
			p.freezes, p.thaw = p.freezes+1, time.Now().Add(time.Duration(1+w.rand.IntN(15))*time.Second)
		case canFail:
			err = errBoom
		}
	}
	w.mu.Unlock()
	if time.Sleep(delay); !p.awake() {
		return errDead
	}
	return err
}

func (p *process) handleBatch(ctx context.Context, batch []handler.Message[[]byte]) error {
	failed, blocked := handler.BatchError{}, map[string]bool{}
	for i, m := range batch {
		if !blocked[m.Key] {
			if err := p.handle(ctx, m); err != nil {
				failed[i], blocked[m.Key] = err, true
			}
		}
	}
	return failed
}

func (p *process) handle(ctx context.Context, m handler.Message[[]byte]) error {
	w := p.w
	if !p.awake() {
		<-ctx.Done()
		return errDead
	}
	_, number, _ := strings.Cut(m.ID, " ")
	seq, _ := strconv.Atoi(number)
	w.mu.Lock()
	if seq > w.done[m.Key]+1 {
		w.Errorf("%s began when its key had come to %d", m.ID, w.done[m.Key])
	}
	me := &attemptOf{p, ctx, p.freezes}
	for _, other := range w.running[m.Key] {
		if other.entitled() && me.entitled() {
			w.Errorf("%s began while its key was running", m.ID)
		}
	}
	w.running[m.Key] = append(w.running[m.Key], me)
	w.mu.Unlock()

	err := w.handle(p, m.Key, seq)
	alive := p.hazard(false) == nil

	w.mu.Lock()
	defer w.mu.Unlock()
	w.running[m.Key] = slices.DeleteFunc(w.running[m.Key], func(a *attemptOf) bool { return a == me })
	switch {
	case !alive:
		return errDead
	case err == nil && seq <= w.done[m.Key]:
		w.repeats++
	case err == nil:
		w.done[m.Key] = seq
	}
	return err
}

// entitled reports that the attempt's ownership or lease still holds. A process
// needs a moment after a freeze to learn that they do not.
func (a *attemptOf) entitled() bool {
	return !a.dead && a.ctx.Err() == nil && a.freezes == a.frozen && time.Since(a.thaw) > 2*simTick
}

func (p *process) Declare(context.Context, transports.Subscription) error { return nil }
func (p *process) Close() error                                           { return nil }

func (p *process) DeadLetter(_ context.Context, _ transports.Subscription, m transports.Message) error {
	p.w.Errorf("%s was dead-lettered", m.ID)
	return nil
}

// assignment is one window, and how far it has been offered the log.
type assignment struct {
	transports.Window
	next     int
	revoked  <-chan struct{}
	progress transports.Progress
}

func (p *process) Consume(ctx context.Context, _ transports.Subscription, member transports.Member) error {
	member.Joined()
	var held [simPartitions]*assignment
	for {
		if !p.awake() {
			return errDead
		}
		p.w.mu.Lock()
		p.seen = time.Now()
		for i := range held {
			held[i] = p.exchange(i, held[i], member)
		}
		p.w.mu.Unlock()
		if ctx.Err() != nil && held == [simPartitions]*assignment{} {
			return nil
		}
		time.Sleep(simTick)
	}
}

// heir returns who should own a partition.
func (w *world) heir(partition int) *process {
	w.processes = slices.DeleteFunc(w.processes, func(p *process) bool { return p.leaving })
	members := slices.DeleteFunc(slices.Clone(w.processes), func(p *process) bool { return time.Since(p.seen) > simSession })
	if len(members) == 0 {
		return nil
	}
	return members[partition%len(members)]
}

func (p *process) exchange(partition int, a *assignment, member transports.Member) *assignment {
	w := p.w
	owner, log := w.owners[partition], w.logs[partition]
	if a == nil {
		if w.heir(partition) != p || owner != nil && time.Since(owner.seen) <= simSession {
			return nil
		}
		w.owners[partition], a = p, &assignment{Window: member.Own(partition, 0)}
	} else if owner != p {
		a.Lose()
		return nil
	}
	if a.revoked == nil && w.heir(partition) != p {
		a.revoked = a.Revoke()
	}
	drained := false
	select {
	case <-a.revoked:
		drained = true
	default:
	}
	a.Progress(&a.progress)
	for _, position := range a.progress.Finished {
		log[position].acked = true
	}
	if drained {
		w.owners[partition] = nil
		return nil
	}
	for ; a.next < len(log); a.next++ {
		if r := log[a.next]; !r.acked {
			if a.Offer([]transports.Delivery{{Message: r.Message, Position: int64(a.next), FixedPosition: w.isLog, Redelivered: r.delivered}}) == 0 {
				break
			}
			r.delivered = true
		}
	}
	return a
}

func (w *world) members() []*process {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.heir(0)
	return slices.Clone(w.processes)
}

func (w *world) leave(p *process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p.end()
}

func (w *world) close() {
	for _, p := range w.members() {
		w.leave(p)
	}
	w.closing.Wait()
	time.Sleep(time.Hour) // for handlers that were frozen
}

func (w *world) setFaultRate(rate float64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faultRate = rate
}

// unfinished returns the keys with messages left, or "".
func (w *world) unfinished() (keys string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key, sent := range w.sent {
		if w.done[key] != sent {
			keys += fmt.Sprintf(" %s:%d/%d", key, w.done[key], sent)
		}
	}
	return keys
}

func (w *world) parked() []parking.Key {
	keys, err := w.lot.List(w.Context(), "", 100)
	if err != nil {
		w.Fatal(err)
	}
	return keys
}

func (w *world) simulate(faultRate float64) (sawParked bool) {
	mended := time.Now().Add(40 * time.Second)
	w.handle = func(_ *process, key string, seq int) error {
		switch {
		case key == "f" && seq%7 == 0 && time.Now().Before(mended) && w.draw(5) > 0, w.draw(50) == 0:
			return errBoom
		case key == "s" && seq%20 == 0:
			time.Sleep(12 * time.Second) // longer than a lease
		}
		time.Sleep(time.Duration(w.draw(30)) * time.Millisecond)
		return nil
	}
	w.setFaultRate(faultRate)
	for range 80 {
		switch members := w.members(); {
		case len(members) == 0, len(members) < 3 && w.draw(8) == 0:
			w.join()
		case w.draw(15) == 0:
			w.leave(members[w.draw(len(members))])
		}
		switch w.draw(12) {
		case 0, 1:
			w.publish("hi"[w.draw(2):][:1], 40)
		case 2:
			w.publish("f", 5)
		case 3:
			w.publish("s", 8)
		}
		for range 3 {
			w.publish("abcdhi"[w.draw(6):][:1], 1)
		}
		time.Sleep(time.Duration(w.draw(1000)) * time.Millisecond)
		sawParked = sawParked || len(w.parked()) > 0
	}
	w.setFaultRate(0)
	w.join()
	for began := time.Now(); w.unfinished() != "" || len(w.parked()) > 0; time.Sleep(time.Second) {
		if time.Since(began) > 10*time.Minute {
			w.Fatalf("lost or stalled:%s; parked: %+v", w.unfinished(), w.parked())
		}
		_, _ = w.lot.WakeAll(w.Context(), true) // crashes from outside may have made a key fatal
	}
	return sawParked
}

// The seed fixes the load and the rates, not the order in which goroutines run.
// LANEBUS_SEEDS asks for a longer run.
func TestParkingKeepsEachKeysOrderThroughCrashesFreezesAndHandOvers(t *testing.T) {
	seeds, err := strconv.Atoi(os.Getenv("LANEBUS_SEEDS"))
	if err != nil {
		seeds = 24
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, seed)
				defer w.close()
				faultRate := [...]float64{0, 0.003, 0.01, 0.03}[seed/6%4]
				if !w.simulate(faultRate) {
					t.Error("nothing was ever parked")
				}
				if w.mu.Lock(); faultRate == 0 && w.repeats > 0 {
					t.Errorf("clean stops and hand-overs repeated %d messages", w.repeats)
				}
				w.mu.Unlock()
			})
		})
	}
}

func TestAMessageThatKillsTheProcessIsSetAsideAndNoOtherIsBlamed(t *testing.T) {
	for seed := range uint64(12) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed)
			defer w.close()
			// With the later seeds, the key is parked as busy before its message comes up.
			killer, backlog := 2, 5
			if seed >= 6 {
				killer, backlog = 60, 100
			}
			w.handle = func(p *process, key string, seq int) error {
				if time.Sleep(10 * time.Millisecond); key == "k" && seq == killer {
					p.crash()
				}
				return nil
			}
			w.publish("k", backlog)
			for range 100 {
				for _, key := range "abcde" {
					w.publish(string(key), 1)
				}
			}
			starts := 0
			run := func() {
				for range 120 {
					if len(w.members()) == 0 {
						w.join()
						starts++
					}
					time.Sleep(time.Second)
				}
				parked := w.parked()
				if len(parked) != 1 || parked[0].Key != "k" || parked[0].Reason != parking.ReasonFatal || parked[0].Messages != int64(backlog-killer+1) {
					t.Fatalf("seed %d: the parked keys are %+v", seed, parked)
				}
				if got, want := w.unfinished(), fmt.Sprintf(" k:%d/%d", killer-1, backlog); got != want {
					t.Fatalf("seed %d: unfinished are%s, want%s", seed, got, want)
				}
			}
			if run(); starts > 5 {
				t.Errorf("seed %d: it took %d starts", seed, starts)
			}
			starts = 0
			_, _ = w.lot.Wake(t.Context(), "k") // it cannot fail
			if run(); starts != 1 {
				t.Errorf("seed %d: an operator's retry cost %d crashes, want 1", seed, starts)
			}
		})
	}
}
