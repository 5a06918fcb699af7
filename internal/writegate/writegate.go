// Package writegate shares out SQLite's one write lock.
//
// SQLite's writers poll for the lock, so transactions that run back to back
// starve all others until their busy timeout ends. A gate queues its own
// transactions, and leaves the lock free for a fifth of the time.
package writegate

import (
	"context"
	"time"

	"github.com/lanebus/lanebus/internal/database"
)

const (
	workPerRest = 4
	minRest     = 2 * time.Millisecond
	maxRest     = 150 * time.Millisecond // longer than SQLite's longest sleep between polls
)

// Gate admits one transaction at a time. A nil gate admits all at once.
type Gate struct {
	slot chan struct{}

	// Guarded by slot.
	entered, left time.Time
	owed          time.Duration
}

// For returns a gate for SQLite, and nil for a database that needs none.
func For(d database.Dialect) *Gate {
	if d != database.SQLite {
		return nil
	}
	return &Gate{slot: make(chan struct{}, 1)}
}

// Enter waits for the caller's turn. After nil, call [Gate.Leave].
func (g *Gate) Enter(ctx context.Context) error {
	if g == nil {
		return nil
	}
	select {
	case g.slot <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	if rest := g.owed - time.Since(g.left); rest >= minRest {
		select {
		case <-time.After(rest):
		case <-ctx.Done():
			<-g.slot
			return ctx.Err()
		}
	}
	g.entered = time.Now()
	g.owed = max(g.owed-g.entered.Sub(g.left), 0)
	return nil
}

// Leave ends the caller's turn.
func (g *Gate) Leave() {
	if g == nil {
		return
	}
	g.left = time.Now()
	g.owed = min(g.owed+g.left.Sub(g.entered)/workPerRest, maxRest)
	<-g.slot
}
