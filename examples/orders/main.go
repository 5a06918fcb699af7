// Orders charges each order once, however often it is sent, and tells three
// other services that it is paid. BUS_URL picks the broker; the default is memory.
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
	"time"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/sqlinbox"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
	_ "github.com/lanebus/lanebus/transports/all"
)

type order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

func orderID(o order) string { return o.ID }

var (
	charges = bus.Topic[order]{Name: "orders.charge-payment", Key: orderID}
	paid    = bus.Topic[order]{Name: "orders.order-paid", Key: orderID}
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	b, err := bus.Open(ctx, cmp.Or(os.Getenv("BUS_URL"), "memory://"), nil)
	if err != nil {
		return err
	}
	defer b.Close()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	if _, err := db.ExecContext(ctx, "CREATE TABLE payments (order_id text, cents integer)"); err != nil {
		return err
	}
	box, err := sqloutbox.New(ctx, db, nil)
	if err != nil {
		return err
	}
	inbox, err := sqlinbox.New(ctx, db, nil)
	if err != nil {
		return err
	}

	// The payment, its event and the mark that it is done commit together.
	charge := idempotency.Transactional(inbox, func(ctx context.Context, tx *sql.Tx, m handler.Message[order]) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES ($1, $2)", m.Data.ID, m.Data.Cents); err != nil {
			return err
		}
		return paid.Publish(ctx, box.Tx(tx), m.Data)
	}, nil)
	if err := charges.Subscribe(ctx, b, "payments", charge, &bus.SubscribeOptions{ListenerCount: 5}); err != nil {
		return err
	}
	// Each subscription gets every message.
	for _, service := range []string{"billing", "loyalty", "analytics"} {
		if err := paid.Subscribe(ctx, b, service, react, nil); err != nil {
			return err
		}
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.Run(ctx) })
	group.Go(func() error { return box.Relay(ctx, b) })
	group.Go(func() error {
		defer stop()
		return demonstrate(ctx, b, db)
	})
	return group.Wait()
}

// react stands for another service's work.
func react(context.Context, handler.Message[order]) error { return nil }

func demonstrate(ctx context.Context, b *bus.Bus, db *sql.DB) error {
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

// await waits until a subscription has handled n messages, and returns its count.
func await(ctx context.Context, b *bus.Bus, subscription string, n int) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		for _, stats := range b.Stats() {
			if stats.Subscription == subscription && stats.Handled >= int64(n) {
				return stats.Handled, nil
			}
		}
	}
	return 0, fmt.Errorf("%s did not handle %d messages: %w", subscription, n, ctx.Err())
}
