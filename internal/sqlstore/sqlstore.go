// Package sqlstore is the seam between the library and the databases that it
// supports. Callers see whole operations. Each database's SQL is in a package of
// its own, which implements [Dialect] and has a line in package dialects.
package sqlstore

import (
	"context"
	"log/slog"

	"github.com/lanebus/lanebus/internal/database"
)

// DB is a pool and its dialect. Packages dialects and pgxdb make one.
type DB struct {
	database.DB
	Dialect Dialect
}

// Dialect is all that differs from one kind of database to another.
type Dialect interface {
	ParkingDialect

	// Name is what users call it, such as "postgres".
	Name() string
}

// Table is a checked table name.
type Table = database.Table

// History returns the statements that lead to version 1, 2 and so on of the
// family of tables that is named after t.
type History func(t Table) [][]string

// Prepare locates the tables of that name, and migrates or only checks them.
func (db DB) Prepare(ctx context.Context, history History, name string, checkOnly bool, log *slog.Logger) (Table, error) {
	t, err := database.ParseTable(db.DB.Dialect(), name)
	if err == nil {
		t, err = database.Settle(ctx, db.DB, t, log)
	}
	if err != nil {
		return t, err
	}
	return t, database.Schema{Dialect: db.DB.Dialect(), Table: t, Versions: history(t)}.Prepare(ctx, db.DB, checkOnly)
}

// Script returns what [DB.Prepare] would run in an empty database.
func Script(d Dialect, history History, name string) (string, error) {
	kind, _ := database.ParseDialect(d.Name())
	t, err := database.ParseTable(kind, name)
	if err != nil {
		return "", err
	}
	return database.Schema{Dialect: kind, Table: t, Versions: history(t)}.SQL(), nil
}

// Transact is [database.InTx], repeated after a conflict.
func (db DB) Transact(ctx context.Context, work func(database.Tx) error) error {
	_, err := database.Persist(ctx, func() (struct{}, error) { return struct{}{}, database.InTx(ctx, db.DB, work) })
	return err
}
