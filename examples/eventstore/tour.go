package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	orderCount = 200
	writers    = 8
)

// tour is the demonstration. Each step prints what it has counted, and checks it.
type tour struct {
	db       tables
	sales    *sales
	payments *payments

	public int
	ledger map[string]entry // the payments after the first delivery
}

func (t *tour) sell(ctx context.Context) (err error) {
	var appended atomic.Int64
	var sellers errgroup.Group
	sellers.SetLimit(writers)
	for n := 1; n <= orderCount; n++ {
		sellers.Go(func() error {
			events, err := t.sales.sell(ctx, n)
			appended.Add(int64(events))
			return err
		})
	}
	if err := sellers.Wait(); err != nil {
		return err
	}
	t.public, err = t.db.number(ctx, "SELECT count(*) FROM @events WHERE kind IN ('"+checkedOut+"', '"+fraudSuspected+"')")
	if err != nil {
		return err
	}
	fmt.Printf("sales:      %d events for %d orders, of which %d become public\n", appended.Load(), orderCount, t.public)
	return t.sales.publisher.CatchUp(ctx)
}

func (t *tour) pay(ctx context.Context) error {
	err := await(ctx, "the payments", func() (bool, error) {
		marks, err := t.db.number(ctx, "SELECT count(*) FROM @inbox")
		return marks >= t.public, err
	})
	if err != nil {
		return err
	}
	if t.ledger, err = t.db.snapshot(ctx, "payments"); err != nil {
		return err
	}
	due, cents := total(t.ledger, "due")
	voided, _ := total(t.ledger, "void")
	return verdict(due+voided == orderCount && due+2*voided == t.public, "payments:   %d due for %d cents, %d void", due, cents, voided)
}

// repeat publishes everything again, as the worst possible crash would.
func (t *tour) repeat(ctx context.Context) error {
	before, earlier := t.payments.seen()
	if err := t.sales.publisher.Reset(ctx, 0, nil); err != nil {
		return err
	}
	err := await(ctx, "the repeats", func() (bool, error) {
		commands, repeats := t.payments.seen()
		return len(commands)+repeats >= len(before)+earlier+t.public, nil
	})
	if err != nil {
		return err
	}
	after, repeats := t.payments.seen()
	return verdict(len(after) == len(before), "repeated:   the feed started over; %d repeats recognised, %d run again", repeats-earlier, len(after)-len(before))
}

func (t *tour) reorder(ctx context.Context) error {
	if err := t.payments.redoBackwards(ctx); err != nil {
		return err
	}
	ledger, err := t.db.snapshot(ctx, "payments")
	if err != nil {
		return err
	}
	due, cents := total(ledger, "due")
	return verdict(maps.Equal(ledger, t.ledger), "reordered:  every command twice and backwards; %d due for %d cents", due, cents)
}

func (t *tour) rebuild(ctx context.Context) error {
	if err := t.sales.summaries.CatchUp(ctx); err != nil {
		return err
	}
	before, err := t.db.snapshot(ctx, "summaries")
	if err != nil {
		return err
	}
	count, cents := total(before, checkedOut)
	due, owed := total(t.ledger, "due")
	if err := verdict(count == due && cents == owed, "projection: %d segments; %d checked out for %d cents", segments, count, cents); err != nil {
		return err
	}
	if err := t.sales.rebuild(ctx); err != nil {
		return err
	}
	after, err := t.db.snapshot(ctx, "summaries")
	if err != nil {
		return err
	}
	return verdict(maps.Equal(before, after), "rebuilt:    dropped and made again from the store; %d rows, compared with %d before", len(after), len(before))
}

func verdict(right bool, format string, args ...any) error {
	line := fmt.Sprintf(format, args...)
	if !right {
		return errors.New("wrong result: " + line)
	}
	fmt.Println(line + ": ok")
	return nil
}

func await(ctx context.Context, what string, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w", what, ctx.Err())
		}
	}
}
