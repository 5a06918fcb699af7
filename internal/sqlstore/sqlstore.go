// Package sqlstore is the seam between the library and the databases that it
// supports. Callers see whole operations. Each database's SQL is in a package of
// its own, which implements [Dialect] and has a line in package dialects.
//
// Times are stored as Unix microseconds, by the database's clock as of the start
// of the statement. Processes compare times by that clock, not their own.
package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/writegate"
)

// ErrNoSchema says that tables are missing, or older than this program needs.
var ErrNoSchema = errors.New("the tables are missing or out of date")

// DB is a pool and its dialect. Packages dialects and pgxdb make one.
type DB struct {
	database.DB
	Dialect Dialect
}

// Dialect is all that differs from one kind of database to another.
type Dialect interface {
	ParkingDialect
	database.Engine

	// Name is what users call it, such as "postgres".
	Name() string

	// Recognize returns nil if q reaches a database of this kind.
	Recognize(ctx context.Context, q database.Querier) error

	// ConnectionLimit is how many the server allows the pool, or 0 if that is not known.
	ConnectionLimit(ctx context.Context, q database.Querier) int

	// CheckTable refuses a name that the database cannot have.
	CheckTable(t Table) error

	// Locate fixes the schema of a family of tables, so that no later setting of
	// a session and no temporary table can redirect a statement.
	Locate(ctx context.Context, db database.DB, t Table, log *slog.Logger) (Table, error)

	Versions(t Table, history [][]string) Versions

	OutboxHistory(t Table) [][]string
	Outbox(db DB, t Table, lease time.Duration) Outbox

	InboxHistory(t Table) [][]string
	Inbox(db DB, t Table, retention time.Duration) Inbox

	FeedHistory(t Table) [][]string
	Feed(db DB, t Table) Feed

	// Events checks that a user's table can be followed without missing a row.
	Events(ctx context.Context, db DB, spec EventSpec, log *slog.Logger) (Events, error)
}

// History returns the statements that lead to version 1, 2 and so on of the
// family of tables that is named after t. A released version never changes. A
// later one only adds what older programs can ignore, since they go on running.
// Write IF NOT EXISTS, so that a [Script] can be run twice.
type History func(t Table) [][]string

// VersionSuffix names the table that lists the versions applied to a family.
const VersionSuffix = "_version"

// Versions migrates one family of tables.
type Versions interface {
	// Check returns an error that wraps [ErrNoSchema] unless the tables are at
	// the newest version or a later one. It changes nothing.
	Check(ctx context.Context, q database.Querier) error

	// Migrate brings them to the newest. Many processes may call it at once.
	Migrate(ctx context.Context, db DB) error

	// Script is what Migrate would run in an empty database.
	Script() string
}

// Prepare locates the tables of that name, and migrates or only checks them. If
// there is nothing to do it takes no lock and needs no right to create tables.
func (db DB) Prepare(ctx context.Context, history History, name string, checkOnly bool, log *slog.Logger) (Table, error) {
	t, err := ParseTable(db.Dialect, name)
	if err == nil {
		t, err = db.Dialect.Locate(ctx, db.DB, t, log)
	}
	if err != nil {
		return t, err
	}
	versions := db.Dialect.Versions(t, history(t))
	if err := versions.Check(ctx, db); checkOnly || !errors.Is(err, ErrNoSchema) {
		return t, err
	}
	if err := versions.Migrate(ctx, db); err != nil {
		return t, fmt.Errorf("create or migrate table %s: %w", t, err)
	}
	return t, nil
}

// Script returns what [DB.Prepare] would run in an empty database.
func Script(d Dialect, history History, name string) (string, error) {
	t, err := ParseTable(d, name)
	if err != nil {
		return "", err
	}
	return d.Versions(t, history(t)).Script(), nil
}

// Transact is [database.InTx], repeated after a conflict.
func (db DB) Transact(ctx context.Context, work func(database.Tx) error) error {
	return database.Repeat(ctx, db.Dialect, func() error { return database.InTx(ctx, db, work) })
}

// OpenGate returns the pool's gate, after telling it the server's limit on
// connections, which may be below the pool's own. Without an answer, the gate
// learns from the first refusal.
func (db DB) OpenGate(ctx context.Context) *writegate.Gate {
	if limit := db.Dialect.ConnectionLimit(ctx, db); limit > 0 {
		db.Gate().SetServerLimit(limit)
	}
	return db.Gate()
}
