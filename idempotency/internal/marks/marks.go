// Package marks keeps marks and claims in a SQL table, for pgxinbox and sqlinbox.
package marks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/writegate"
)

const (
	defaultTable     = "lanebus_inbox"
	defaultRetention = 7 * 24 * time.Hour
)

// Options has the fields of the public packages' options.
type Options struct {
	Table         string
	Retention     time.Duration
	SkipMigration bool
	Logger        *slog.Logger
}

// Store is one table of marks.
type Store struct {
	db        database.DB
	sql       statements
	retention time.Duration
	log       *slog.Logger
	gate      *writegate.Gate
	suspects  suspects

	started      time.Time
	written      atomic.Int64
	sweepDue     atomic.Int64 // a time since started
	sweepFailing atomic.Bool
}

// Open creates, migrates or checks the table.
func Open(ctx context.Context, db database.DB, opts *Options) (*Store, error) {
	o, schema, err := opts.resolve(db.Dialect())
	if err != nil {
		return nil, err
	}
	table, err := database.Settle(ctx, db, schema.Table, o.Logger)
	if err != nil {
		return nil, err
	}
	schema = schemaOf(db.Dialect(), table)
	if err := schema.Prepare(ctx, db, o.SkipMigration); err != nil {
		return nil, err
	}
	return &Store{
		db: db, sql: statementsFor(db.Dialect(), schema.Table), retention: o.Retention, log: o.Logger,
		gate: database.OpenGate(ctx, db), started: time.Now(),
	}, nil
}

// Schema returns the script that creates the table.
func Schema(d database.Dialect, opts *Options) (string, error) {
	_, schema, err := opts.resolve(d)
	if err != nil {
		return "", err
	}
	return schema.SQL(), nil
}

func (o *Options) resolve(d database.Dialect) (Options, database.Schema, error) {
	r := *cmp.Or(o, &Options{})
	r.Retention, r.Logger = cmp.Or(r.Retention, defaultRetention), cmp.Or(r.Logger, slog.Default())
	table, err := database.ParseTable(d, cmp.Or(r.Table, defaultTable))
	if r.Retention < 0 {
		err = errors.Join(err, fmt.Errorf("field Retention is %v, want 0 or more", r.Retention))
	}
	return r, schemaOf(d, table), err
}
