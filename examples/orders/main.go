// Orders charges each order once, however often it is sent, and tells three
// other services that it is paid. BUS_URL picks the broker; the default is memory.
package main

import (
	"context"
	"database/sql"

	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/store"
	"github.com/lanebus/lanebus/store/sqlstore"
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

// serve is the whole service, until ctx ends. On PostgreSQL only sql.Open's driver differs.
func serve(ctx context.Context, busURL, databaseURL string, started func(*bus.Bus)) error {
	b, err := bus.Open(ctx, busURL, nil)
	if err != nil {
		return err
	}
	defer b.Close()
	pool, err := sql.Open("sqlite", databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	db, err := sqlstore.New(ctx, pool, nil)
	if err != nil {
		return err
	}
	if err := charges.Subscribe(ctx, b, "payments", idempotency.Transactional(db, charge(db), nil), nil); err != nil {
		return err
	}
	started(b)
	return db.Run(ctx, b)
}

// charge's payment, its event and the inbox's record commit together.
func charge(db *store.Store[*sql.Tx]) func(context.Context, *sql.Tx, handler.Message[order]) error {
	return func(ctx context.Context, tx *sql.Tx, m handler.Message[order]) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES ($1, $2)", m.Data.ID, m.Data.Cents); err != nil {
			return err
		}
		return paid.Publish(ctx, db.Tx(tx), m.Data)
	}
}
