// Package pgxoutbox is the outbox on PostgreSQL through pgx.
package pgxoutbox

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanebus/lanebus/internal/database/pgxdb"
	"github.com/lanebus/lanebus/outbox"
)

// Options configures [New].
type Options = outbox.Options

// Outbox is an [outbox.Outbox] that writes in pgx transactions.
type Outbox struct{ *outbox.Outbox }

// New creates or migrates the tables, safely from many processes at once, and
// returns the outbox. The caller still owns pool. Each relay opens one more
// connection, outside the pool's limit, to listen on.
func New(ctx context.Context, pool *pgxpool.Pool, opts *Options) (*Outbox, error) {
	db, err := pgxdb.FromPool(pool)
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	box, err := outbox.New(ctx, db, opts)
	if err != nil {
		return nil, err
	}
	return &Outbox{box}, nil
}

// Tx returns the publisher that writes in tx.
func (o *Outbox) Tx(tx pgx.Tx) *outbox.Tx {
	if tx == nil {
		return outbox.NewTx(o.Outbox, nil)
	}
	return outbox.NewTx(o.Outbox, pgxdb.FromTx(tx))
}
