package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/lanebus/lanebus/internal/writegate"
)

// FromSQL wraps db, and asks it which database it is.
func FromSQL(ctx context.Context, db *sql.DB) (DB, error) {
	if db == nil {
		return nil, errors.New("the database is nil")
	}
	usage := func() writegate.Usage {
		stats := db.Stats()
		return writegate.Usage{InUse: stats.InUse, Open: stats.OpenConnections, Limit: stats.MaxOpenConnections, Waited: stats.WaitDuration}
	}
	// SQLite is asked second, because a failed statement goes into PostgreSQL's log.
	asker := Persistent(sqlPool{sqlQuerier{db, Postgres}, db}, writegate.For(db, false, usage))
	version, err := Value[string](ctx, asker, "SELECT version()")
	switch {
	case err == nil && strings.HasPrefix(version, "PostgreSQL"):
		return asker, nil
	case err == nil:
		return nil, fmt.Errorf("the database is %.60q, want PostgreSQL or SQLite: %w", version, errors.ErrUnsupported)
	case !strings.Contains(err.Error(), "no such function"):
		return nil, fmt.Errorf("ask the database for its kind: %w", err)
	}
	if _, err := Value[string](ctx, asker, "SELECT sqlite_version()"); err != nil {
		return nil, fmt.Errorf("the database is neither PostgreSQL nor SQLite: %w", err)
	}
	return Persistent(sqlPool{sqlQuerier{db, SQLite}, db}, writegate.For(db, true, usage)), nil
}

// FromSQLTx wraps a transaction that the caller began and will end.
func FromSQLTx(tx *sql.Tx, d Dialect) Querier { return sqlQuerier{tx, d} }

// SQLTx returns the driver's side of a transaction begun on a [FromSQL] pool.
func SQLTx(tx Tx) *sql.Tx { return tx.(sqlTx).tx }

type sqlQuerier struct {
	on interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	}
	dialect Dialect
}

func (q sqlQuerier) Dialect() Dialect { return q.dialect }

// spell renames parameters for SQLite, where $2 is a name and only ?2 a position.
func (q sqlQuerier) spell(statement string) string {
	if q.dialect != SQLite {
		return statement
	}
	text := []byte(statement)
	for i := range len(text) - 1 {
		if text[i] == '$' && '1' <= text[i+1] && text[i+1] <= '9' {
			text[i] = '?'
		}
	}
	return string(text)
}

func (q sqlQuerier) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	result, err := q.on.ExecContext(ctx, q.spell(statement), args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (q sqlQuerier) Query(ctx context.Context, each func(Row) error, statement string, args ...any) error {
	rows, err := q.on.QueryContext(ctx, q.spell(statement), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

type sqlPool struct {
	sqlQuerier
	db *sql.DB
}

// takeWriteLock is a write that needs no table and changes no data. database/sql
// cannot say BEGIN IMMEDIATE, and a transaction that reads before its first
// write fails at once if another has written meanwhile.
const takeWriteLock = "PRAGMA incremental_vacuum(1)"

func (p sqlPool) Begin(ctx context.Context) (Tx, error) {
	if p.dialect == SQLite {
		return p.begin(ctx, nil)
	}
	return p.begin(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
}

func (p sqlPool) BeginAtDefault(ctx context.Context) (Tx, error) { return p.begin(ctx, nil) }

func (p sqlPool) begin(ctx context.Context, opts *sql.TxOptions) (Tx, error) {
	tx, err := p.db.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	if p.dialect == SQLite {
		if _, err := tx.ExecContext(ctx, takeWriteLock); err != nil {
			_ = tx.Rollback() // nothing was done in it
			return nil, err
		}
	}
	return sqlTx{sqlQuerier{tx, p.dialect}, tx}, nil
}

type sqlTx struct {
	sqlQuerier
	tx *sql.Tx
}

func (t sqlTx) Commit(context.Context) error { return t.tx.Commit() }

// A rollback fails only if the transaction is over, or its connection.
func (t sqlTx) Rollback(context.Context) { _ = t.tx.Rollback() }
