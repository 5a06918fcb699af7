package dbtest

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
)

// WithPool returns the same database through a new pool of that size.
func (db *DB) WithPool(t testing.TB, size int) *DB {
	t.Helper()
	sized := Open(t, db.Driver, db.URL)
	if db.Driver != Pgx {
		sized.SQL.SetMaxOpenConns(size)
		return sized
	}
	config := sized.Pool.Config()
	config.MaxConns = int32(size)
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	Must(t, err)
	t.Cleanup(pool.Close)
	sized.Pool = pool
	return sized
}

// OnPool runs a statement on the pool of the code under test.
func (db *DB) OnPool(ctx context.Context, statement string) (err error) {
	if db.Driver == Pgx {
		_, err = db.Pool.Exec(ctx, statement)
	} else {
		_, err = db.SQL.ExecContext(ctx, statement)
	}
	return err
}
