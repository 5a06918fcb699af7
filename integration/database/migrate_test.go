// Package database_test runs the layer that the outbox, the inbox and the feed
// share, on every driver.
package database_test

import (
	"errors"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/database/pgxdb"
)

func wrap(t *testing.T, db *dbtest.DB) (database.DB, error) {
	if db.Driver == dbtest.Pgx {
		return pgxdb.FromPool(db.Pool)
	}
	return database.FromSQL(t.Context(), db.SQL)
}

func TestAMigrationKeepsTheRowsAndOlderProgramsGoOn(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, db *dbtest.DB) {
		ctx := t.Context()
		pool, err := wrap(t, db)
		dbtest.Must(t, err)
		table, err := database.ParseTable(pool.Dialect(), "things")
		dbtest.Must(t, err)
		// Each statement fails if it runs twice.
		versions := [][]string{{"CREATE TABLE things (n integer)"}, {"ALTER TABLE things ADD COLUMN more text"}}
		older := database.Schema{Dialect: pool.Dialect(), Table: table, Versions: versions[:1]}
		newer := database.Schema{Dialect: pool.Dialect(), Table: table, Versions: versions}

		dbtest.Must(t, older.Migrate(ctx, pool))
		db.Exec(t, "INSERT INTO things (n) VALUES (7)")
		if err := newer.Check(ctx, pool); !errors.Is(err, database.ErrNoSchema) {
			t.Fatalf("checking the older tables gave %v", err)
		}

		var starts errgroup.Group
		for range 4 {
			starts.Go(func() error { return newer.Migrate(ctx, pool) })
			starts.Go(func() error { return older.Migrate(ctx, pool) })
		}
		dbtest.Must(t, starts.Wait())
		dbtest.Must(t, errors.Join(newer.Check(ctx, pool), older.Check(ctx, pool)))
		db.Want(t, 7, "SELECT n FROM things WHERE more IS NULL")
		db.Want(t, 2, "SELECT max(version) FROM things_version")
	})
}
