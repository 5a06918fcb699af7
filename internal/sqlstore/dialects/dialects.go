// Package dialects lists the supported databases.
package dialects

import (
	"context"
	"database/sql"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/internal/sqlstore/postgres"
	"github.com/lanebus/lanebus/internal/sqlstore/sqlite"
)

var all = map[database.Dialect]sqlstore.Dialect{database.Postgres: postgres.Dialect{}, database.SQLite: sqlite.Dialect{}}

// Named returns the dialect that users call name.
func Named(name string) (sqlstore.Dialect, error) {
	d, err := database.ParseDialect(name)
	return all[d], err
}

// Open wraps db, and asks it which database it is.
func Open(ctx context.Context, db *sql.DB) (sqlstore.DB, error) {
	pool, err := database.FromSQL(ctx, db)
	if err != nil {
		return sqlstore.DB{}, err
	}
	return sqlstore.DB{DB: pool, Dialect: all[pool.Dialect()]}, nil
}
