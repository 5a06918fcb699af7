// Package inbox keeps records and claims in a SQL table, for pgxinbox and sqlinbox.
package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/internal/sqlstore"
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

// Store is one table of records.
type Store struct {
	db        sqlstore.DB
	table     sqlstore.Inbox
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
func Open(ctx context.Context, db sqlstore.DB, opts *Options) (*Store, error) {
	o, err := opts.resolve(db.Dialect)
	if err != nil {
		return nil, err
	}
	table, err := db.Prepare(ctx, db.Dialect.InboxHistory, o.Table, o.SkipMigration, o.Logger)
	if err != nil {
		return nil, err
	}
	return &Store{
		db: db, table: db.Dialect.Inbox(db, table, o.Retention), retention: o.Retention, log: o.Logger,
		gate: db.OpenGate(ctx), started: time.Now(),
	}, nil
}

// Schema returns the script that creates the table.
func Schema(d sqlstore.Dialect, opts *Options) (string, error) {
	o, err := opts.resolve(d)
	if err != nil {
		return "", err
	}
	return sqlstore.Script(d, d.InboxHistory, o.Table)
}

func (o *Options) resolve(d sqlstore.Dialect) (Options, error) {
	r := *cmp.Or(o, &Options{})
	r.Table, r.Retention, r.Logger = cmp.Or(r.Table, defaultTable), cmp.Or(r.Retention, defaultRetention), cmp.Or(r.Logger, slog.Default())
	_, err := sqlstore.ParseTable(d, r.Table)
	if r.Retention < 0 {
		err = errors.Join(err, fmt.Errorf("field Retention is %v, want 0 or more", r.Retention))
	}
	return r, err
}
