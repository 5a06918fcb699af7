// Package sqlite holds all of the library's SQL for SQLite.
package sqlite

import "github.com/lanebus/lanebus/internal/database"

// Dialect is SQLite's.
type Dialect struct{}

// Name is what users call it.
func (Dialect) Name() string { return "sqlite" }

// now is the database's clock in Unix microseconds.
const now = "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)"

func ints(values []int64) string        { return database.SQLite.Ints(values) }
func texts(values []string) string      { return database.SQLite.Texts(values) }
func inInts(expr, param string) string  { return database.SQLite.InInts(expr, param) }
func inTexts(expr, param string) string { return database.SQLite.InTexts(expr, param) }
