package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/outbox/feed/sqlfeed"
)

// salesEvent is private to the sales service, which may change it freely.
type salesEvent struct {
	Kind  string
	Cents int
}

const (
	itemAdded       = "item-added"
	discountGranted = "discount-granted"
	checkedOut      = "checked-out"
	fraudSuspected  = "fraud-suspected"
)

// sales keeps nothing but its events. It has no outbox: the broker and the
// read model are two readers of the same table.
type sales struct {
	db     tables
	orders bus.Topic[orderEvent]

	publisher, summaries *feed.Feed[*sql.Tx]
}

func newSales(ctx context.Context, db tables, b *bus.Bus, orders bus.Topic[orderEvent], log *slog.Logger) (*sales, error) {
	s := &sales{db: db, orders: orders}
	err := db.exec(ctx, db, `CREATE TABLE @events (position `+db.SerialKey()+`,
		stream text NOT NULL, version integer NOT NULL, kind text NOT NULL, cents integer NOT NULL, UNIQUE (stream, version))`)
	if err != nil {
		return nil, err
	}
	if err := db.exec(ctx, db, createSummaries); err != nil {
		return nil, err
	}
	store, err := sqlfeed.New(ctx, db.DB, &sqlfeed.Options{Table: db.prefix + "feed", Logger: log})
	if err != nil {
		return nil, err
	}
	source, err := feed.FromTable(ctx, store, feed.Table[salesEvent]{
		Name: db.prefix + "events", Position: "position", Columns: []string{"stream", "kind", "cents"},
		Scan: func(row feed.Row) (e feed.Event[salesEvent], err error) {
			err = row.Scan(&e.Key, &e.Data.Kind, &e.Data.Cents)
			return e, err
		},
	})
	if err != nil {
		return nil, err
	}
	if s.publisher, err = feed.NewPublisher(store, "sales-public", source, b, s.translate, nil); err != nil {
		return nil, err
	}
	s.summaries, err = feed.NewProjection(store, "sales-summaries", source, s.summarize, &feed.Options{Segments: segments})
	return s, err
}

// translate decides what other services hear. Items, discounts and the reason
// for a withdrawal stay private.
func (s *sales) translate(ctx context.Context, out bus.Publisher, e feed.Event[salesEvent]) error {
	switch e.Data.Kind {
	case checkedOut:
		return s.orders.Publish(ctx, out, orderPlaced{Order: e.Key, Cents: e.Data.Cents})
	case fraudSuspected:
		return s.orders.Publish(ctx, out, orderWithdrawn{Order: e.Key})
	}
	return nil
}

// sell appends the story of the nth order, and returns how many events it has.
func (s *sales) sell(ctx context.Context, n int) (int, error) {
	first, second := 500+37*n, 250*(1+n%4)
	story, total := []salesEvent{{itemAdded, first}, {itemAdded, second}}, first+second
	if n%3 == 0 {
		story, total = append(story, salesEvent{discountGranted, 100}), total-100
	}
	story = append(story, salesEvent{checkedOut, total})
	if n%10 == 0 {
		story = append(story, salesEvent{Kind: fraudSuspected})
	}

	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after the commit
	for version, e := range story {
		err := s.db.exec(ctx, tx, "INSERT INTO @events (stream, version, kind, cents) VALUES ($1, $2, $3, $4)",
			fmt.Sprintf("order-%03d", n), version, e.Kind, e.Cents)
		if err != nil {
			return 0, err
		}
	}
	return len(story), tx.Commit()
}

const (
	segments        = 4
	createSummaries = "CREATE TABLE @summaries (id text PRIMARY KEY, state text NOT NULL, cents integer NOT NULL)"
)

// summarize would go wrong on a repeat or a swap. It need not care: its write
// commits together with the checkpoint.
func (s *sales) summarize(ctx context.Context, tx *sql.Tx, e feed.Event[salesEvent]) error {
	change := map[string]int{itemAdded: e.Data.Cents, discountGranted: -e.Data.Cents}[e.Data.Kind]
	return s.db.exec(ctx, tx, `INSERT INTO @summaries AS s VALUES ($1, $2, $3)
		ON CONFLICT (id) DO UPDATE SET state = excluded.state, cents = s.cents + excluded.cents`, e.Key, e.Data.Kind, change)
}

// rebuild drops the read model, and waits until it has been made again.
func (s *sales) rebuild(ctx context.Context) error {
	err := s.summaries.Reset(ctx, 0, func(ctx context.Context, tx *sql.Tx) error {
		return s.db.exec(ctx, tx, "DROP TABLE @summaries; "+createSummaries)
	})
	if err != nil {
		return err
	}
	return s.summaries.CatchUp(ctx)
}
