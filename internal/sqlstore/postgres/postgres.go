// Package postgres holds all of the library's SQL for PostgreSQL.
package postgres

import "github.com/lanebus/lanebus/internal/database"

// Dialect is PostgreSQL's.
type Dialect struct{}

// Name is what users call it.
func (Dialect) Name() string { return "postgres" }

// now is the database's clock in Unix microseconds.
const now = "(extract(epoch FROM statement_timestamp()) * 1000000)::bigint"

func ints(values []int64) string        { return database.Postgres.Ints(values) }
func texts(values []string) string      { return database.Postgres.Texts(values) }
func inInts(expr, param string) string  { return database.Postgres.InInts(expr, param) }
func inTexts(expr, param string) string { return database.Postgres.InTexts(expr, param) }
