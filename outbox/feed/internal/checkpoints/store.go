// Package checkpoints keeps each feed's positions, and who may move them.
package checkpoints

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/writegate"
)

const (
	defaultTable = "lanebus_feed"

	// statementTimeout turns a silent database into an error that can be reported.
	statementTimeout = 30 * time.Second
)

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
	DB  database.DB
	Log *slog.Logger

	gate *writegate.Gate
	fill func(statement string) string
}

// Open creates, migrates or checks the tables.
func Open[Tx any](ctx context.Context, db database.DB, native func(database.Tx) Tx, opts *Options) (*Handle[Tx], error) {
	opts, d := cmp.Or(opts, &Options{}), db.Dialect()
	log := cmp.Or(opts.Logger, slog.Default())
	table, err := opts.table(d)
	if err == nil {
		table, err = database.Settle(ctx, db, table, log)
	}
	if err != nil {
		return nil, err
	}
	schema := schemaOf(d, table)
	if err := schema.Prepare(ctx, db, opts.SkipMigration); err != nil {
		return nil, err
	}
	fill := strings.NewReplacer("{segments}", schema.Table.String(), "{runners}", schema.Table.With("_runners").String(),
		"{sources}", schema.Table.With("_sources").String(),
		"{now}", d.Now(), "{unless locked}", d.Pick("FOR UPDATE SKIP LOCKED", "")).Replace
	return &Handle[Tx]{&Store{DB: db, Log: log, gate: database.OpenGate(ctx, db), fill: fill}, native}, nil
}

// Schema returns the script that creates the tables.
func Schema(d database.Dialect, opts *Options) (string, error) {
	table, err := cmp.Or(opts, &Options{}).table(d)
	if err != nil {
		return "", err
	}
	return schemaOf(d, table).SQL(), nil
}

func (o *Options) table(d database.Dialect) (database.Table, error) {
	return database.ParseTable(d, cmp.Or(o.Table, defaultTable))
}

// Leases have a table of their own, so that renewing one never waits for a
// projection's transaction. Times are Unix microseconds by the database's clock.
func schemaOf(d database.Dialect, table database.Table) database.Schema {
	return database.Schema{Dialect: d, Table: table, Versions: [][]string{{
		`CREATE TABLE IF NOT EXISTS ` + table.String() + ` (
	feed     text NOT NULL,
	segment  bigint NOT NULL,
	position bigint NOT NULL,
	runner   text NOT NULL DEFAULT '',
	token    text NOT NULL DEFAULT '',
	trouble  text NOT NULL DEFAULT '',
	PRIMARY KEY (feed, segment)
)`,
		`CREATE TABLE IF NOT EXISTS ` + table.With("_runners").String() + ` (
	feed        text NOT NULL,
	runner      text NOT NULL,
	joined_at   bigint NOT NULL,
	alive_until bigint NOT NULL,
	PRIMARY KEY (feed, runner)
)`,
		`CREATE TABLE IF NOT EXISTS ` + table.With("_sources").String() + ` (
	feed   text PRIMARY KEY,
	source text NOT NULL
)`,
	}}}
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

// Bounded returns the context for one statement.
func Bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, statementTimeout)
}

func (s *Store) exec(ctx context.Context, q database.Querier, statement string, args ...any) (int64, error) {
	ctx, cancel := Bounded(ctx)
	defer cancel()
	return q.Exec(ctx, s.fill(statement), args...)
}
