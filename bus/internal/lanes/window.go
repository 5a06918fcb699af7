package lanes

import (
	"context"
	"errors"
	"time"

	"github.com/lanebus/lanebus/internal/attempt"
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/transports"
)

// Causes with which a handler's context is cancelled.
var (
	ErrLost         = errors.New("bus: this member no longer owns the message's partition")
	ErrLeaseLost    = errors.New("bus: this member no longer holds the lease of the parked key")
	ErrDrainTimeout = errors.New("bus: the handler outlived the drain timeout")
)

const itemOverhead = 256

type windowState uint8

const (
	windowActive windowState = iota
	windowRevoked
	windowClosed
)

// Window implements [transports.Window]. The scheduler's mutex guards it.
type Window struct {
	s             *Scheduler
	partition     int
	limit         int // between base and ceiling
	base, ceiling int
	cramped       bool
	ctx           context.Context //nolint:containedctx // lives exactly as long as the ownership
	cancel        context.CancelCauseFunc
	state         windowState

	unfinished
	bytes    int
	running  int
	next     int64
	finished []int64

	changed     chan struct{}
	unsignalled int
	signalTimer *time.Timer
	revoked     chan struct{}
	drained     chan struct{}
	drainTimer  *time.Timer

	admission
	recent  recentKeys
	lastKey string

	draining bool          // it belongs to a [Drain]
	failed   *parking.Rest // see [DrainState]
}

// Own opens a window whose handlers get contexts derived from ctx.
func (s *Scheduler) Own(ctx context.Context, partition, limit int) *Window {
	if limit <= 0 {
		limit = s.cfg.Window
	}
	base := min(limit, s.cfg.Window)
	w := s.newWindow(ctx, base, make(chan struct{}, 1))
	w.partition, w.ceiling = partition, min(limit, s.cfg.MaxWindow)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.windows[w] = struct{}{}
	if s.stopped {
		w.revoke()
	}
	s.wakeListener() // the others' share of bytes shrank, which may make a batch due
	return w
}

func (s *Scheduler) newWindow(ctx context.Context, size int, changed chan struct{}) *Window {
	w := &Window{s: s, limit: size, base: size, changed: changed, revoked: make(chan struct{}), drained: make(chan struct{})}
	w.ctx, w.cancel = context.WithCancelCause(attempt.WithStopping(ctx, w.revoked))
	return w
}

// full never holds for an empty window, so a message of any size gets in.
func (w *Window) full() bool {
	return w.count >= w.limit || w.outOfBytes()
}

// outOfBytes lets a window go past its even share only while half of all is free.
func (w *Window) outOfBytes() bool {
	s := w.s
	return w.count > 0 && (s.bytes >= s.cfg.MaxBytes || 2*s.bytes >= s.cfg.MaxBytes && w.bytes*len(s.windows) >= s.cfg.MaxBytes)
}

// An offer of minStaged deliveries or more has up to maxStaged of them copied outside the mutex.
const minStaged, maxStaged = 16, 256

// Offer implements [transports.Window].
func (w *Window) Offer(deliveries []transports.Delivery) int {
	now := time.Now()
	s := w.s
	var staged []*Item
	if len(deliveries) >= minStaged {
		staged = w.stage(make([]*Item, 0, maxStaged), deliveries, now)
	}
	s.lockAhead(offerStride)
	defer s.mu.Unlock()
	taken := 0
	if len(deliveries) > 0 && w.open(now) {
		for ; taken < len(deliveries) && w.state == windowActive && (!w.full() || w.grow()); taken++ {
			if taken < len(staged) {
				w.accept(staged[taken])
			} else {
				w.accept(w.fill(s.newItem(), &deliveries[taken], now))
			}
		}
		if s.cfg.Parking && w.crowdedBy(w.count, w.bytes) {
			s.callParker()
		}
		s.wakeListener()
	}
	for _, it := range staged[min(taken, len(staged)):] {
		s.recycle(it)
	}
	return taken
}

// stage appends items for the first deliveries, as many as are likely to fit.
// Filling them is half of an offer's work, and need not hold the listeners up.
func (w *Window) stage(items []*Item, deliveries []transports.Delivery, arrived time.Time) []*Item {
	w.s.lockAhead(offerStride)
	if !w.full() {
		for range min(cap(items), len(deliveries), w.limit-w.count) {
			items = append(items, w.s.newItem())
		}
	}
	w.s.mu.Unlock()
	for i, it := range items {
		w.fill(it, &deliveries[i], arrived)
	}
	return items
}

// fill needs no mutex.
func (w *Window) fill(it *Item, d *transports.Delivery, arrived time.Time) *Item {
	it.Delivery = *d // by itself, or it is copied twice
	it.window, it.partition, it.arrived, it.size = w, w.partition, arrived, sizeOf(&d.Message)
	return it
}

func (w *Window) accept(it *Item) {
	w.add(it)
	w.bytes += it.size
	w.s.bytes += it.size
	w.s.enqueue(it, w.s.cfg.KeyOf(&it.Delivery))
}

func (w *Window) add(it *Item) {
	w.push(it)
	w.next = it.Position + 1
}

func sizeOf(m *transports.Message) int {
	size := itemOverhead + len(m.ID) + len(m.Key) + len(m.Body)
	if len(m.Headers) > 0 { // even a nil map's range is a call
		for name, value := range m.Headers {
			size += len(name) + len(value)
		}
	}
	if m.Original != nil {
		size += m.Original.Size()
	}
	return size
}

func (w *Window) finish(it *Item) {
	w.remove(it)
	w.bytes -= it.size
	w.s.bytes -= it.size
	w.finished = append(w.finished, it.Position)
	w.failed = nil
	w.s.recycle(it)

	if 2*w.count <= w.base {
		w.limit = w.base
	}
	w.signalSoon()
}

// Progress implements [transports.Window].
func (w *Window) Progress(p *transports.Progress) {
	w.s.mu.Lock()
	defer w.s.mu.Unlock()
	p.Finished = append(p.Finished[:0], w.finished...)
	w.finished = w.finished[:0]
	p.Unfinished = w.appendPositions(p.Unfinished[:0])
	p.Next = w.next
}

// Revoke implements [transports.Window].
func (w *Window) Revoke() <-chan struct{} {
	w.s.mu.Lock()
	defer w.s.mu.Unlock()
	w.revoke()
	return w.drained
}

// Lose implements [transports.Window].
func (w *Window) Lose() {
	w.s.mu.Lock()
	defer w.s.mu.Unlock()
	w.close(ErrLost)
}

func (w *Window) revoke() {
	if w.halt(); w.state == windowClosed || w.drainTimer != nil {
		return
	}
	w.drainTimer = time.AfterFunc(w.s.cfg.DrainTimeout, func() {
		w.s.mu.Lock()
		defer w.s.mu.Unlock()
		w.close(ErrDrainTimeout)
	})
}

func (w *Window) halt() {
	if w.state != windowActive {
		return
	}
	w.state = windowRevoked
	close(w.revoked)
	w.leaveLanes()
	w.closeIfDrained()
	w.s.callParker()
}

func (w *Window) closeIfDrained() {
	if w.running == 0 {
		w.close(context.Canceled)
	}
}

func (w *Window) close(cause error) {
	was := w.state
	if was == windowClosed {
		return
	}
	w.state = windowClosed
	if was == windowActive {
		w.leaveLanes()
	}
	for _, timer := range [...]*time.Timer{w.signalTimer, w.drainTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	delete(w.s.windows, w)
	delete(w.s.drains, w)
	w.s.bytes -= w.bytes
	w.cancel(cause)
	close(w.drained)
	if w.s.callParker(); w.draining {
		w.signal()
	}
}

// leaveLanes keeps the items in the window, where they count as unfinished.
func (w *Window) leaveLanes() {
	for it := range w.items() {
		if it.lane != nil && !it.running && !it.storing {
			w.s.dropIdle(it.lane)
		}
	}
}
