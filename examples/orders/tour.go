package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// run serves from a temporary database for as long as the demonstration takes.
func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "lanebus-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	databaseURL := filepath.Join(dir, "orders.db") + "?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate"
	db, err := sql.Open("sqlite", databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "CREATE TABLE payments (order_id text, cents integer)"); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return serve(ctx, cmp.Or(os.Getenv("BUS_URL"), "memory://"), databaseURL, func(b *bus.Bus) {
			group.Go(func() error {
				defer stop()
				return demonstrate(ctx, b, db)
			})
		})
	})
	return group.Wait()
}

// react stands for another service's work.
func react(context.Context, handler.Message[order]) error { return nil }

func demonstrate(ctx context.Context, b *bus.Bus, db *sql.DB) error {
	// Each subscription gets every message.
	for _, service := range []string{"billing", "loyalty", "analytics"} {
		if err := paid.Subscribe(ctx, b, service, react, nil); err != nil {
			return err
		}
	}

	// Ten orders, three of them sent again with the same ID, as after a timeout.
	var requests []handler.Message[order]
	for i := range 10 {
		o := order{ID: rand.Text(), Cents: 1000 + i}
		requests = append(requests, handler.Message[order]{Meta: handler.Meta{ID: "charge-" + o.ID}, Data: o})
	}
	requests = append(requests, requests[:3]...)
	if err := charges.PublishMessages(ctx, b, requests...); err != nil {
		return err
	}

	deliveries, err := await(ctx, b, "payments", len(requests))
	if err != nil {
		return err
	}
	var payments, twice int
	if err := db.QueryRowContext(ctx, "SELECT count(*), count(*) - count(DISTINCT order_id) FROM payments").Scan(&payments, &twice); err != nil {
		return err
	}
	fmt.Printf("payments: %d deliveries made %d payments, %d twice\n", deliveries, payments, twice)
	for _, service := range []string{"billing", "loyalty", "analytics"} {
		events, err := await(ctx, b, service, payments)
		if err != nil {
			return err
		}
		fmt.Printf("%s: got %d %s events\n", service, events, paid.Name)
	}

	// A service that starts late can read the history, if the broker is a log.
	// Start counts only when the group is new: on a later run it resumes where it was.
	err = paid.Subscribe(ctx, b, "fraud-detection", react, &bus.SubscribeOptions{GroupID: "fraud-detection", Start: bus.Earliest})
	if errors.Is(err, errors.ErrUnsupported) {
		fmt.Println("fraud-detection: started late and cannot read the past, because this broker keeps no history")
		return nil
	} else if err != nil {
		return err
	}
	events, err := await(ctx, b, "fraud-detection", payments)
	if err == nil {
		fmt.Printf("fraud-detection: started late and read %d events of history\n", events)
	}
	return err
}

// await waits until a subscription has finished n messages, and returns its count.
func await(ctx context.Context, b *bus.Bus, subscription string, n int) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		for _, stats := range b.Stats() {
			if got := stats.Handled + stats.Repeats; stats.Subscription == subscription && got >= int64(n) {
				return got, nil
			}
		}
	}
	return 0, fmt.Errorf("%s did not handle %d messages: %w", subscription, n, ctx.Err())
}
