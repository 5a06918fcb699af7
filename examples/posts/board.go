package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/term"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
)

const row = "%-14s %8v %8v %8v %8v %8v %8v\n"

// board is the live lag table. A terminal sees it change in place.
type board struct {
	bus      *bus.Bus
	terminal bool
	height   int              // of the table to draw over
	peak     map[string]int64 // the most that waited, by subscription
}

func newBoard(b *bus.Bus) *board {
	return &board{bus: b, terminal: term.IsTerminal(int(os.Stdout.Fd())), peak: map[string]int64{}}
}

// await draws the table until every subscription is done.
func (b *board) await(ctx context.Context, done func(admin.Lag) bool) error {
	for {
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), b.bus.Health(context.WithoutCancel(ctx)))
		case <-time.After(400 * time.Millisecond):
		}
		lags, err := admin.Lags(ctx, b.bus)
		if err != nil {
			return err
		}
		b.draw(lags)
		if !slices.ContainsFunc(lags, func(l admin.Lag) bool { return !done(l) }) {
			return nil
		}
	}
}

func (b *board) draw(lags []admin.Lag) {
	if b.terminal && b.height > 0 {
		fmt.Printf("\x1b[%dA", b.height)
	}
	b.height = len(lags) + 2
	fmt.Printf("\n"+row, "SUBSCRIPTION", "WAITING", "OLDEST", "HANDLED", "RETRIED", "EXPIRED", "DEAD")
	for _, lag := range lags {
		oldest := "unknown"
		if age, known := lag.Age(); known {
			oldest = age.Round(10 * time.Millisecond).String()
		}
		s := lag.Local
		fmt.Printf(row, lag.Subscription, lag.Waiting, oldest, s.Handled, s.Retried, s.Expired, s.DeadLettered)
		b.peak[lag.Subscription] = max(b.peak[lag.Subscription], lag.Waiting)
	}
}

// say prints a line that the next table will not cover.
func (b *board) say(format string, args ...any) {
	if b.height > 0 {
		fmt.Println()
	}
	b.height = 0
	fmt.Printf(format+"\n", args...)
}

func (b *board) summarize() {
	for _, s := range b.bus.Stats() {
		b.say("%s: handled %d, expired %d, dead-lettered %d, peak lag %d", s.Subscription, s.Handled, s.Expired, s.DeadLettered, b.peak[s.Subscription])
	}
}
