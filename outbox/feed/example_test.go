package feed_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/outbox/feed/sqlfeed"
	"github.com/lanebus/lanebus/transports"
)

// Change is what the service stores, and OrderPlaced what it makes public.
type (
	Change struct {
		Kind  string
		Cents int
	}
	OrderPlaced struct {
		Order string
		Cents int
	}
)

var orders = bus.Topic[OrderPlaced]{Name: "sales.orders", Key: func(e OrderPlaced) string { return e.Order }}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func openStore(ctx context.Context) (*sql.DB, *feed.Store[*sql.Tx], feed.Source[Change]) {
	db, err := sql.Open("sqlite", ":memory:")
	check(err)
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	_, err = db.ExecContext(ctx, `
		CREATE TABLE totals (id text PRIMARY KEY, cents integer);
		CREATE TABLE events (position integer PRIMARY KEY, stream text, kind text, cents integer);
		INSERT INTO events (stream, kind, cents) VALUES ('o-1', 'item-added', 700), ('o-1', 'item-added', 250), ('o-1', 'checked-out', 950)`)
	check(err)

	store, err := sqlfeed.New(ctx, db, nil)
	check(err)
	source, err := feed.FromTable(ctx, store, feed.Table[Change]{
		Name: "events", Position: "position", Columns: []string{"stream", "kind", "cents"},
		Scan: func(row feed.Row) (e feed.Event[Change], err error) {
			err = row.Scan(&e.Key, &e.Data.Kind, &e.Data.Cents)
			return e, err
		},
	})
	check(err)
	return db, store, source
}

func ExampleNewPublisher() {
	ctx, stop := context.WithCancel(context.Background())
	db, store, source := openStore(ctx)
	defer db.Close()
	b := bus.PublisherFunc(func(_ context.Context, msgs ...transports.Message) error { // stands in for a *bus.Bus
		fmt.Printf("%s %s\n", msgs[0].Topic, msgs[0].Body)
		stop()
		return nil
	})

	translate := func(ctx context.Context, out bus.Publisher, e feed.Event[Change]) error {
		if e.Data.Kind != "checked-out" {
			return nil // it stays private
		}
		return orders.Publish(ctx, out, OrderPlaced{Order: e.Key, Cents: e.Data.Cents})
	}
	public, err := feed.NewPublisher(store, "sales-public", source, b, translate, nil)
	check(err)
	err = public.Run(ctx) // blocks; run it in any number of processes
	check(err)
	// Output: sales.orders {"Order":"o-1","Cents":950}
}

func ExampleNewProjection() {
	ctx, stop := context.WithCancel(context.Background())
	db, store, source := openStore(ctx)
	defer db.Close()

	add := func(ctx context.Context, tx *sql.Tx, e feed.Event[Change]) error {
		if e.Data.Kind != "item-added" {
			return nil
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO totals VALUES ($1, $2)
			ON CONFLICT (id) DO UPDATE SET cents = totals.cents + excluded.cents`, e.Key, e.Data.Cents)
		return err
	}
	totals, err := feed.NewProjection(store, "totals", source, add, &feed.Options{Segments: 4})
	check(err)

	err = totals.Reset(ctx, 0, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "DELETE FROM totals")
		return err
	})
	check(err)

	ended := make(chan error)
	go func() { ended <- totals.Run(ctx) }()
	check(totals.CatchUp(ctx))
	var cents int
	check(db.QueryRowContext(ctx, "SELECT cents FROM totals WHERE id = 'o-1'").Scan(&cents))
	fmt.Println(cents)
	stop()
	check(<-ended)
	// Output: 950
}
