// Package postgres holds all of the library's SQL for PostgreSQL.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/internal/sqlstore/base"
)

const now = "(extract(epoch FROM statement_timestamp()) * 1000000)::bigint"

// Dialect is PostgreSQL's [sqlstore.Dialect].
type Dialect struct{}

func (Dialect) Name() string                                      { return "postgres" }
func (Dialect) Bind(statement string, args []any) (string, []any) { return statement, args }
func (Dialect) WriteLock() string                                 { return "" }
func (Dialect) CheckTable(sqlstore.Table) error                   { return nil }

func (Dialect) Recognize(ctx context.Context, q database.Querier) error {
	version, err := database.Value[string](ctx, q, "SELECT version()")
	if err == nil && !strings.HasPrefix(version, "PostgreSQL") {
		return fmt.Errorf("it is %.60q: %w", version, errors.ErrUnsupported)
	}
	return err
}

func (Dialect) ConnectionLimit(ctx context.Context, q database.Querier) int {
	// Superusers are exempt from the limits of a role and of a database.
	limit, _ := database.Value[int64](ctx, q, `SELECT least(
		current_setting('max_connections')::bigint - current_setting('superuser_reserved_connections')::bigint,
		CASE WHEN NOT rolsuper THEN least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1)) END)
		FROM pg_catalog.pg_roles, pg_catalog.pg_database WHERE rolname = session_user AND datname = current_database()`)
	return int(limit)
}

func step(statement string, args ...any) base.Step {
	return func(ctx context.Context, q database.Querier) error {
		_, err := q.Exec(ctx, statement, args...)
		return err
	}
}

// writersOf lists the transactions that write to a table or draw from a sequence,
// given by name or OID. One with savepoints has several XIDs; its own is the oldest.
func writersOf(ctx context.Context, q database.Querier, relation string) (writers []sqlstore.Writer, err error) {
	err = q.Query(ctx, func(row database.Row) error {
		var w sqlstore.Writer
		err := row.Scan(&w.Name, &w.Prepared, &w.XID)
		writers = append(writers, w)
		return err
	}, `SELECT coalesce(max(pid)::text, 'prepared') || '@' || virtualtransaction, count(pid) = 0,
			coalesce((array_agg(transactionid::text::bigint ORDER BY age(transactionid) DESC)
				FILTER (WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted))[1], 0)
		FROM pg_locks GROUP BY virtualtransaction
		HAVING bool_or(locktype = 'relation' AND relation = regclassin($1::text::cstring) AND mode = 'RowExclusiveLock'
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`, relation)
	return writers, err
}

func names(writers []sqlstore.Writer) string {
	all := make([]string, len(writers))
	for i, w := range writers {
		all[i] = w.Name
	}
	return strings.Join(all, " ")
}

// ints encodes a list as one parameter, for inInts.
func ints(values []int64) string {
	list := append(make([]byte, 0, 2+8*len(values)), '{')
	for i, v := range values {
		if i > 0 {
			list = append(list, ',')
		}
		list = strconv.AppendInt(list, v, 10)
	}
	return string(append(list, '}'))
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// texts encodes a list of UTF-8 strings without NUL as one parameter, for inTexts.
func texts(values []string) string {
	escaped := make([]string, len(values))
	for i, v := range values {
		escaped[i] = `"` + arrayEscaper.Replace(v) + `"`
	}
	return "{" + strings.Join(escaped, ",") + "}"
}

// The subquery parses the list once, not once for each row.
func inInts(expr, param string) string {
	return expr + " = ANY ((SELECT " + param + "::text::bigint[])::bigint[])"
}
func inTexts(expr, param string) string {
	return expr + " = ANY ((SELECT " + param + "::text::text[])::text[])"
}
