// Package checkpoints keeps each feed's positions, and who may move them.
package checkpoints

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/internal/writegate"
)

const defaultTable = "lanebus_feed"

// Options has the fields of the public packages' options.
type Options struct {
	Table         string
	SkipMigration bool
	Logger        *slog.Logger
}

// Handle is what package feed knows as a Store. Its fields are hidden from users.
type Handle[Tx any] struct {
	store  *Store
	native func(database.Tx) Tx
}

// Parts returns the store, and the way to the driver's side of its transactions.
func (h *Handle[Tx]) Parts() (*Store, func(database.Tx) Tx) { return h.store, h.native }

// Store is one family of checkpoint tables.
type Store struct {
	sqlstore.Feed
	DB  sqlstore.DB
	Log *slog.Logger

	gate *writegate.Gate
}

// Open creates, migrates or checks the tables.
func Open[Tx any](ctx context.Context, db sqlstore.DB, native func(database.Tx) Tx, opts *Options) (*Handle[Tx], error) {
	opts = cmp.Or(opts, &Options{})
	log := cmp.Or(opts.Logger, slog.Default())
	table, err := db.Prepare(ctx, db.Dialect.FeedHistory, cmp.Or(opts.Table, defaultTable), opts.SkipMigration, log)
	if err != nil {
		return nil, err
	}
	return &Handle[Tx]{&Store{Feed: db.Dialect.Feed(db, table), DB: db, Log: log, gate: db.OpenGate(ctx)}, native}, nil
}

// Schema returns the script that creates the tables.
func Schema(d sqlstore.Dialect, opts *Options) (string, error) {
	return sqlstore.Script(d, d.FeedHistory, cmp.Or(cmp.Or(opts, &Options{}).Table, defaultTable))
}

// InTx runs a transaction that users' code writes in.
func (s *Store) InTx(ctx context.Context, work func(database.Tx) error) error {
	turn, err := s.gate.Enter(ctx, false)
	if err != nil {
		return err
	}
	defer turn.Leave()
	return database.InTxFrom(ctx, s.DB.BeginAtDefault, work)
}
