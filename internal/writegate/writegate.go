// Package writegate queues the transactions in which users' code runs, so that
// they never take all of a pool or of SQLite's one write lock.
//
// All inboxes and feeds on a pool share one queue, which leaves some connections
// to the relay, to requests and to the handlers' own queries. Where there is one
// connection or one lock, it leaves that free for a fifth of the time: SQLite's
// writers poll, so transactions that run back to back would starve them.
package writegate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lanebus/lanebus/internal/attempt"
)

const (
	workPerRest = 4
	minRest     = 2 * time.Millisecond
	maxRest     = 150 * time.Millisecond // longer than SQLite's longest sleep between polls

	// stallTimeout turns a deadlock on the pool into an error that names it.
	stallTimeout = 15 * time.Second

	// aloneTimeout bounds how long a wait to run alone holds up the queue.
	aloneTimeout = 2 * time.Second
)

// Turn is one transaction's place in the queue, and then its right to run.
type Turn struct {
	gate    *Gate
	ready   chan struct{}
	alone   bool
	yielded bool // it no longer waits to be alone
	resting bool
	entered time.Time
}

// Enter waits for the caller's turn, first come first served. With alone, it
// tries to run with no other transaction beside it. After nil, call [Turn.Leave].
func (g *Gate) Enter(ctx context.Context, alone bool) (*Turn, error) {
	t := &Turn{gate: g, ready: make(chan struct{}), alone: alone}
	g.change(func() { g.waiting = append(g.waiting, t) })
	err := t.await(ctx)
	if err == nil && t.resting {
		err = t.rest(ctx)
	}
	if err != nil {
		t.Leave()
		return nil, err
	}
	return t, nil
}

// Alone reports whether no other transaction of the pool runs during the turn.
func (t *Turn) Alone() bool { return t.alone }

// Leave ends the turn.
func (t *Turn) Leave() {
	g := t.gate
	g.change(func() {
		if i := slices.Index(g.waiting, t); i >= 0 {
			g.waiting = slices.Delete(g.waiting, i, i+1)
			return
		}
		now := time.Now()
		g.running, g.exclusive, g.moved = g.running-1, false, now
		if !t.entered.IsZero() {
			g.left, g.owed = now, min(g.owed+now.Sub(t.entered)/workPerRest, maxRest)
		}
	})
}

// change applies f, and then admits as many as the pool's present size allows.
func (g *Gate) change(f func()) {
	usage := g.Usage()
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
	size := g.size(usage)
	single := g.oneWriter || size == 1
	for len(g.waiting) > 0 {
		next := g.waiting[0]
		if g.running > 0 && (single || g.exclusive || next.alone && !next.yielded || g.running >= size-spare(size)) {
			return
		}
		g.waiting = slices.Delete(g.waiting, 0, 1)
		next.alone = next.alone && g.running == 0
		g.running, g.exclusive, g.moved = g.running+1, next.alone, time.Now()
		next.resting = single
		close(next.ready)
	}
}

func (t *Turn) await(ctx context.Context) error {
	select {
	case <-t.ready:
		return nil
	default:
	}
	g := t.gate
	ticker := time.NewTicker(aloneTimeout)
	defer ticker.Stop()
	for {
		select {
		case <-t.ready:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-attempt.Stopping(ctx):
			return attempt.ErrStopping
		case <-ticker.C:
		}
		var still time.Duration
		g.change(func() { // which also notices that the pool has grown
			still = time.Since(g.moved)
			t.yielded = !g.exclusive && slices.Index(g.waiting, t) == 0 && still >= aloneTimeout/2
		})
		if usage := g.Usage(); still >= stallTimeout && usage.Exhausted() {
			return fmt.Errorf("no transaction has ended for %v (%v)", stallTimeout, usage)
		}
	}
}

func (t *Turn) rest(ctx context.Context) error {
	g := t.gate
	g.mu.Lock()
	rest := g.owed - time.Since(g.left)
	g.mu.Unlock()
	if rest >= minRest {
		select {
		case <-time.After(rest):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	t.entered = time.Now()
	g.owed = max(g.owed-t.entered.Sub(g.left), 0)
	return nil
}
