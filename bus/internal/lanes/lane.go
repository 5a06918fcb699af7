package lanes

import "time"

type laneState uint8

const (
	laneReady    laneState = iota // in the ready queue
	laneRunning                   // a listener has its first items
	laneWaiting                   // its timer will make it ready
	laneDiverted                  // it waits for the parker
)

// lane is the queue of one key, or of one message with no key.
// What every message touches comes first, since lanes move between cores.
type lane struct {
	head, tail *Item
	next       *lane // in the ready queue or the free list
	job        *Job  // the latest that took its items
	size       int
	bytes      int
	owed       int // turns that it may take ahead of others, having waited out a delay
	state      laneState
	draining   bool // its items come from the store
	failing    bool // failure may be set
	seen       bool // a snapshot has seen the running attempt

	key     string
	running *Running // set while the parker knows of that job
	diversion

	started       time.Time // when a snapshot first saw the running attempt
	startedAt     int64     // the scheduler's count of successes then
	since         time.Time // when its first message arrived
	failure       Failure
	timer         *time.Timer
	due           time.Time // when the timer fires
	taken, inARow int       // items ever; those that followed one of its own
}

func (l *lane) push(it *Item) {
	it.lane = l
	l.link(it)
}

func (l *lane) link(it *Item) {
	if l.tail == nil {
		l.head = it
	} else {
		l.tail.behind = it
	}
	l.tail = it
	l.size++
	l.bytes += it.size
}

func (l *lane) pop() {
	it := l.head
	l.head, it.behind, it.lane = it.behind, nil, nil
	if l.head == nil {
		l.tail = nil
	}
	l.size--
	l.bytes -= it.size
}

// dropIdle removes the items of windows that start nothing more, except those
// that are running or being stored, and returns how many it removed.
func (l *lane) dropIdle() int {
	first, before := l.head, l.size
	l.filter(func(it *Item) bool {
		if it.running || it.storing || it.window.state == windowActive {
			return true
		}
		it.lane = nil
		return false
	})
	if l.head != first {
		l.failure = Failure{}
	}
	return before - l.size
}

// filter never writes the lane of an item that stays, which a runner may be reading.
func (l *lane) filter(keep func(*Item) bool) {
	it := l.head
	l.head, l.tail, l.size, l.bytes = nil, nil, 0, 0
	for it != nil {
		behind := it.behind
		if it.behind = nil; keep(it) {
			l.link(it)
		}
		it = behind
	}
}

// readyQueue holds the lanes that a listener may take, first come first served.
type readyQueue struct {
	head, tail *lane
	lanes      int
	items      int // in all of its lanes

	// oldest caches the result of [readyQueue.oldestArrival]. It is zero if not known.
	oldest time.Time
}

// oldestArrival returns when the longest waiting of its messages arrived.
func (q *readyQueue) oldestArrival() time.Time {
	if q.oldest.IsZero() {
		for l := q.head; l != nil; l = l.next {
			if l.head != nil && (q.oldest.IsZero() || l.head.arrived.Before(q.oldest)) {
				q.oldest = l.head.arrived
			}
		}
	}
	return q.oldest
}

func (q *readyQueue) holdsItemOf(w *Window) bool {
	for l := q.head; l != nil; l = l.next {
		if l.tail != nil && (l.head.window == w || l.tail.window == w) {
			return true
		}
	}
	return false
}

func (q *readyQueue) push(l *lane) {
	l.state = laneReady
	if q.tail == nil {
		q.head = l
	} else {
		q.tail.next = l
	}
	q.tail = l
	q.lanes++
	q.items += l.size
}

// catchUpTurns is about what a short retry costs a lane under load. With no
// bound, a busy key would run its whole backlog ahead of the quiet ones.
const catchUpTurns = 4

// resume is push for a lane that has run before. One that is owed turns goes
// first while it has older work than the lane in front, or it would stay behind
// for good and hold back the window's low watermark. A message that has failed twice
// takes its turn, so that failing keys cannot starve the others.
func (q *readyQueue) resume(l *lane) {
	q.oldest = time.Time{}
	front := q.head
	if l.owed > 0 && (front == nil || front.head == nil || front.head.serial < l.head.serial) {
		l.owed = 0
	}
	if l.owed == 0 || l.head.Attempts+l.head.Uncounted > 1 {
		q.push(l)
		return
	}
	l.owed--
	l.state, l.next, q.head = laneReady, front, l
	q.lanes++
	q.items += l.size
}

func (q *readyQueue) pop() *lane {
	l := q.head
	q.head, l.next, q.oldest = l.next, nil, time.Time{}
	if q.head == nil {
		q.tail = nil
	}
	q.lanes--
	q.items -= l.size
	return l
}
