// Command eventstore puts a broker behind an event store.
//
// A sales service appends to its own store, and a feed publishes only its public
// events. A payments service turns them into commands. A segmented projection is
// dropped and rebuilt. It needs nothing installed; BUS_URL and DATABASE_URL
// switch it to real servers. It exits 1 if a result is wrong.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/examples/internal/demo"
	_ "github.com/lanebus/lanebus/transports/all"
)

const timeLimit = 2 * time.Minute

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "eventstore:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

	id := demo.RunID()
	database, err := demo.OpenDatabase(ctx)
	if err != nil {
		return err
	}
	db := tables{database, "eventstore_" + id + "_"}
	defer func() { err = errors.Join(err, db.DropTables(ctx, db.prefix), db.Close()) }()
	b, err := bus.Open(ctx, demo.BusURL(), &bus.Options{Source: "/sales", Logger: log})
	if err != nil {
		return err
	}
	defer b.Close()

	orders := ordersTopic("sales.orders-" + id)
	p, err := newPayments(ctx, db, b, orders)
	if err != nil {
		return err
	}
	s, err := newSales(ctx, db, b, orders, log)
	if err != nil {
		return err
	}

	all, running := errgroup.WithContext(ctx)
	all.Go(func() error { return b.Run(running) })
	all.Go(func() error { return s.publisher.Run(running) })
	// Two runners share the projection's segments, as two processes would.
	all.Go(func() error { return s.summaries.Run(running) })
	all.Go(func() error { return s.summaries.Run(running) })
	all.Go(func() error {
		defer cancel()
		t := &tour{db: db, sales: s, payments: p}
		for _, step := range []func(context.Context) error{t.sell, t.pay, t.repeat, t.reorder, t.rebuild} {
			if err := step(running); err != nil {
				return err
			}
		}
		return nil
	})
	return all.Wait()
}
