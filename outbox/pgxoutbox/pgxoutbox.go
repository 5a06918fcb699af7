// Package pgxoutbox is the outbox on PostgreSQL through pgx.
package pgxoutbox

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/database/pgxdb"
	"github.com/lanebus/lanebus/internal/sqlstore/postgres"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/outbox/internal/core"
)

// Options configures [New].
type Options = outbox.Options

// Outbox is an [outbox.Outbox] that writes in pgx transactions.
type Outbox struct{ *outbox.Outbox }

// New creates or migrates the tables, safely from many processes at once, and
// returns the outbox. The caller still owns pool. Each relay opens one more
// connection, outside the pool's limit, to listen on.
func New(ctx context.Context, pool *pgxpool.Pool, opts *Options) (*Outbox, error) {
	db, err := pgxdb.Open(pool)
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	box, err := core.Open(ctx, db, (*core.Options)(opts))
	if err != nil {
		return nil, err
	}
	return &Outbox{(*outbox.Outbox)(box)}, nil
}

// Schema returns the SQL that creates or updates the tables, for your own
// migration tool. It can be run twice. Of opts, only Table matters.
func Schema(opts *Options) (string, error) {
	return core.Schema(postgres.Dialect{}, (*core.Options)(opts))
}

// Tx returns the publisher that writes in tx.
func (o *Outbox) Tx(tx pgx.Tx) *outbox.Tx {
	var in database.Querier
	if tx != nil {
		in = pgxdb.FromTx(tx)
	}
	return (*outbox.Tx)((*core.Handle)(o.Outbox).Tx(in))
}
