package lanes

import (
	"sync"
	"time"

	"github.com/lanebus/lanebus/transports"
)

// Config sizes a [Scheduler].
type Config struct {
	Runner Runner

	// KeyOf returns a delivery's lane; "" gives it one of its own.
	KeyOf func(*transports.Delivery) string

	Listeners int
	Window    int // unfinished messages per partition
	MaxWindow int // how far a window may grow
	MaxBytes  int // unfinished bytes, shared by the partitions

	// A job takes up to BatchSize messages, and waits up to BatchWait to fill.
	BatchSize int
	BatchWait time.Duration

	DrainTimeout time.Duration

	// Parking keeps each window shut until [Window.Admit], and lets lanes be diverted.
	Parking bool
}

// Scheduler runs the messages that its windows take.
type Scheduler struct {
	cfg Config

	mu      sync.Mutex
	lanes   map[string]*lane
	ready   readyQueue
	windows map[*Window]struct{}
	counts  [verdicts]int64
	serial  uint64
	bytes   int // in the windows that are open
	stopped bool
	paused  bool
	cramped bool // some window has refused a message that it may have room for once listeners are idle

	signalsPutOff bool // some window may be waiting out a [busySignalDelay]

	parked      map[string]struct{} // keys that the store has, or had
	diverted    map[*lane]struct{}
	drains      map[*Window]struct{}
	drainLanes  map[string]*lane
	unavailable map[string]struct{} // keys that have been since the last success
	attention   chan struct{}

	work       sync.Cond
	listeners  int
	idle       int
	waking     bool // a listener is on its way to the ready queue
	running    int
	batchTimer *time.Timer
	gone       chan struct{} // closed when the last listener has left

	pausedAt time.Time
	quiet    chan struct{} // closed when a pause has let the last job end

	freeItems []*Item // not a list, whose every link would be a cache miss for Offer and the collector
	freeLanes *lane
}

// New returns a scheduler with no windows. Listeners start as work arrives.
func New(cfg Config) *Scheduler {
	cfg.BatchSize, cfg.MaxWindow = max(cfg.BatchSize, 1), max(cfg.MaxWindow, cfg.Window)
	s := &Scheduler{
		cfg: cfg, lanes: map[string]*lane{}, windows: map[*Window]struct{}{},
		parked: map[string]struct{}{}, diverted: map[*lane]struct{}{}, drains: map[*Window]struct{}{}, drainLanes: map[string]*lane{},
		unavailable: map[string]struct{}{}, attention: make(chan struct{}, 1),
	}
	s.work.L = &s.mu
	return s
}

// Stop revokes every window, present and future, and lets the listeners leave.
// The channel closes when they all have.
func (s *Scheduler) Stop() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for w := range s.windows {
		w.revoke()
	}
	for w := range s.drains {
		w.revoke()
	}
	if s.batchTimer != nil {
		s.batchTimer.Stop()
	}
	s.work.Broadcast()
	if s.gone == nil {
		s.gone = make(chan struct{})
	}
	gone := s.gone
	s.noteIfAllGone()
	return gone
}

// Resume undoes Stop for the windows opened from now on.
func (s *Scheduler) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = false
}

// LoseAll loses every window that is still open.
func (s *Scheduler) LoseAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.windows {
		w.close(ErrLost)
	}
}

func (s *Scheduler) noteIfAllGone() {
	if s.listeners == 0 && s.gone != nil {
		close(s.gone)
		s.gone = nil
	}
}

func (s *Scheduler) lanesOf(draining bool) map[string]*lane {
	if draining {
		return s.drainLanes
	}
	return s.lanes
}

func (s *Scheduler) enqueue(it *Item, key string) {
	s.serial++
	it.serial = s.serial
	draining := it.window.draining
	var l *lane
	if key != "" {
		l = s.lanesOf(draining)[key]
	}
	isNew := l == nil
	if isNew {
		l = s.newLane(key, it)
	} else if l.state == laneReady {
		s.ready.items++
	}
	if s.cfg.Parking && !draining && key != "" {
		s.noteArrival(l, it)
	}
	if l.push(it); isNew {
		s.place(l, 0)
	}
}

func (s *Scheduler) newLane(key string, first *Item) *lane {
	l := s.freeLanes
	if l == nil {
		l = new(lane)
	}
	s.freeLanes, l.next = l.next, nil
	l.key, l.since, l.draining = key, first.arrived, first.window.draining
	if key != "" {
		s.lanesOf(l.draining)[key] = l
	}
	return l
}

// place puts a lane that is in no queue where it belongs.
func (s *Scheduler) place(l *lane, delay time.Duration) {
	switch {
	case l.head == nil && !l.writing:
		s.retire(l)
	case l.diverted:
		l.state = laneDiverted
		s.callParker()
	case delay <= 0:
		s.ready.resume(l)
	default:
		l.state, l.owed, l.due = laneWaiting, catchUpTurns, time.Now().Add(delay)
		var timer *time.Timer
		timer = time.AfterFunc(delay, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if l.timer == timer {
				s.endWait(l)
			}
		})
		l.timer = timer
	}
}

func (s *Scheduler) endWait(l *lane) {
	l.timer.Stop()
	l.timer = nil
	s.place(l, 0)
	s.wakeListener()
}

func (s *Scheduler) retire(l *lane) {
	if l.key != "" {
		delete(s.lanesOf(l.draining), l.key)
	}
	if l.diverted {
		delete(s.diverted, l)
	}
	*l = lane{}
	l.next, s.freeLanes = s.freeLanes, l
}

// dropIdle takes out of a lane the items that will not start. An emptied lane
// in the ready queue stays there until it reaches the front.
func (s *Scheduler) dropIdle(l *lane) {
	head := l.head
	dropped := l.dropIdle()
	switch {
	case l.state == laneReady:
		s.ready.items -= dropped
		s.ready.oldest = time.Time{}
	case l.state == laneWaiting && l.head != head:
		s.endWait(l)
	case l.state == laneDiverted && l.head == nil:
		s.place(l, 0)
	}
}

func (s *Scheduler) newItem() *Item {
	last := len(s.freeItems) - 1
	if last < 0 {
		return new(Item)
	}
	it := s.freeItems[last]
	s.freeItems = s.freeItems[:last]
	return it
}

func (s *Scheduler) recycle(it *Item) {
	*it = Item{}
	s.freeItems = append(s.freeItems, it)
}
