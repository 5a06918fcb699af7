// Package sqlite holds all of the library's SQL for SQLite.
package sqlite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/sqlstore"
)

const now = "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)"

// Dialect is SQLite's [sqlstore.Dialect].
type Dialect struct{}

func (Dialect) Name() string                                          { return "sqlite" }
func (Dialect) ConnectionLimit(context.Context, database.Querier) int { return 0 }

// WriteLock is a write that needs no table and changes no data. database/sql
// cannot say BEGIN IMMEDIATE, and a transaction that reads before its first
// write fails at once if another has written meanwhile.
func (Dialect) WriteLock() string { return "PRAGMA incremental_vacuum(1)" }

// Bind renames parameters, since here $2 is a name and only ?2 a position.
func (Dialect) Bind(statement string, args []any) (string, []any) {
	text := []byte(statement)
	for i := range len(text) - 1 {
		if text[i] == '$' && '1' <= text[i+1] && text[i+1] <= '9' {
			text[i] = '?'
		}
	}
	return string(text), args
}

func (Dialect) Recognize(ctx context.Context, q database.Querier) error {
	_, err := database.Value[string](ctx, q, "SELECT sqlite_version()")
	return err
}

func (Dialect) CheckTable(t sqlstore.Table) error {
	if t.Schema() != "" {
		return fmt.Errorf("table name %q has a schema, and SQLite has none", t.Schema()+"."+t.Name())
	}
	return nil
}

func (Dialect) Locate(_ context.Context, _ database.DB, t sqlstore.Table, _ *slog.Logger) (sqlstore.Table, error) {
	return t, nil
}

// The primary result codes.
const (
	codeBusy     = 5
	codeLocked   = 6
	codeIOError  = 10
	codeFull     = 13
	codeCantOpen = 14
)

// codedError is the driver's error, known by its method so that it is not linked.
type codedError interface {
	error
	Code() int
}

// IsConflict reports that another has the lock. Some drivers say so in words only.
func (d Dialect) IsConflict(err error) bool {
	cause, _ := d.CauseOf(err)
	return cause == database.CauseConflict || err != nil && strings.Contains(err.Error(), "database is locked")
}

// ReloadSchema implements [database.SchemaCacher]. SQLite looks for a newer schema
// when it misses a name, but if it meets a lock then, it reports the name and not the lock.
func (Dialect) ReloadSchema(err error) string {
	for _, words := range []string{"no such table", "no such column", "has no column named"} {
		if strings.Contains(err.Error(), words) {
			return "SELECT count(*) FROM sqlite_master"
		}
	}
	return ""
}

func (Dialect) CauseOf(err error) (cause database.Cause, code string) {
	e, ok := errors.AsType[codedError](err)
	if !ok {
		return database.CauseStatement, ""
	}
	primary := e.Code() & 0xff
	switch primary {
	case codeBusy, codeLocked:
		cause = database.CauseConflict
	case codeFull:
		cause = database.CauseSpace
	case codeIOError, codeCantOpen:
		cause = database.CauseEither
	}
	return cause, strconv.Itoa(primary)
}

// ints and texts encode a list as one parameter, for inInts and inTexts.
func ints(values []int64) string   { return list(values) }
func texts(values []string) string { return list(values) }

func list[T int64 | string](values []T) string {
	text, _ := json.Marshal(append([]T{}, values...)) // numbers and strings always encode, and nil would be null
	return string(text)
}

func inInts(expr, param string) string {
	return expr + " IN (SELECT value FROM json_each(" + param + "))"
}
func inTexts(expr, param string) string { return inInts(expr, param) }
