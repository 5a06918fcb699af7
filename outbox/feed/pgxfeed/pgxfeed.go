// Package pgxfeed keeps feeds' checkpoints in PostgreSQL, through pgx.
package pgxfeed

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanebus/lanebus/internal/database/pgxdb"
	"github.com/lanebus/lanebus/internal/sqlstore/postgres"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/outbox/feed/internal/checkpoints"
)

// Options configures a store. Nil and the zero value mean the defaults.
type Options struct {
	// Table holds the checkpoints, and starts the names of its companions.
	// Empty means "lanebus_feed".
	Table string

	// SkipMigration says that you run [Schema] yourself. [New] then only
	// checks it, and fails with [feed.ErrNoSchema].
	SkipMigration bool

	// Logger gets the changes of state of every feed. Nil means [slog.Default].
	Logger *slog.Logger
}

// New creates or migrates the tables, safely from many processes at once.
func New(ctx context.Context, pool *pgxpool.Pool, opts *Options) (*feed.Store[pgx.Tx], error) {
	db, err := pgxdb.Open(pool)
	if err != nil {
		return nil, named(err)
	}
	store, err := checkpoints.Open(ctx, db, pgxdb.Tx, (*checkpoints.Options)(opts))
	return (*feed.Store[pgx.Tx])(store), named(err)
}

// Schema returns the SQL that creates the tables, for your own migration tool.
func Schema(opts *Options) (string, error) {
	script, err := checkpoints.Schema(postgres.Dialect{}, (*checkpoints.Options)(opts))
	return script, named(err)
}

func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pgxfeed: %w", err)
}
