package writegate

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"
	"weak"
)

const (
	maxSpare = 4

	// refusalLasts is how long the server's refusal of a connection caps the pool.
	refusalLasts = 10 * time.Second
)

// Usage is a pool's state, as its driver reports it.
type Usage struct {
	InUse, Open int
	Limit       int // 0 means none

	// Waited is the total time that callers have waited for a connection, and
	// GaveUp counts the waits that it leaves out.
	Waited time.Duration
	GaveUp int64
}

// Exhausted reports whether the next caller must wait.
func (u Usage) Exhausted() bool { return u.Limit > 0 && u.InUse >= u.Limit }

// String explains an exhausted pool.
func (u Usage) String() string {
	return fmt.Sprintf("every connection of the pool is in use: it has %d, and each transactional handler holds one", u.Limit)
}

// Gate is a handle on a pool's queue.
type Gate struct {
	*queue

	// Usage is asked each time, since database/sql's limit can change.
	Usage     func() Usage
	oneWriter bool
}

// queue must not refer to its pool, or neither would ever be collected.
type queue struct {
	mu        sync.Mutex
	waiting   []*Turn
	running   int
	exclusive bool      // the one that runs, runs alone
	moved     time.Time // when a turn last began or ended

	left time.Time // when the last turn that earns a rest ended
	owed time.Duration

	serverLimit int
	refusedAt   time.Time
	refusedWith int
}

// queues maps a weak pointer to each pool to its *queue. Users hand the same
// pool to several constructors, so nothing else could join them.
var queues sync.Map

// For returns the gate of pool. oneWriter says that its database is SQLite.
func For[P any](pool *P, oneWriter bool, usage func() Usage) *Gate {
	key := weak.Make(pool)
	q, known := queues.LoadOrStore(key, &queue{})
	if !known {
		runtime.AddCleanup(pool, func(key weak.Pointer[P]) { queues.Delete(key) }, key)
	}
	return &Gate{queue: q.(*queue), Usage: usage, oneWriter: oneWriter}
}

// SetServerLimit says how many connections the server allows the pool at most.
func (g *Gate) SetServerLimit(n int) {
	g.change(func() { g.serverLimit = n })
}

// Refused says that the server has no connection left. For a while, the pool
// counts as no larger than it is now.
func (g *Gate) Refused() {
	usage := g.Usage()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refusedWith, g.refusedAt = min(g.size(usage), max(usage.Open, 2)), time.Now()
}

func (q *queue) size(u Usage) int {
	size := min(cmp.Or(u.Limit, math.MaxInt), cmp.Or(q.serverLimit, math.MaxInt))
	if q.refusedWith > 0 && time.Since(q.refusedAt) < refusalLasts {
		return min(size, q.refusedWith)
	}
	return size
}

// spare is how many connections transactions leave free.
func spare(size int) int { return min(max(size/4, 1), maxSpare) }

// SamePool reports whether both gates are for one pool.
func (g *Gate) SamePool(other *Gate) bool { return g.queue == other.queue }
