package database

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// Dialect is a kind of database.
type Dialect int

// The supported databases.
const (
	Postgres Dialect = iota + 1
	SQLite
)

// ParseDialect reads the name that users give a dialect.
func ParseDialect(name string) (Dialect, error) {
	d, ok := map[string]Dialect{"postgres": Postgres, "sqlite": SQLite}[name]
	if !ok {
		return 0, fmt.Errorf(`the dialect is %q, want "postgres" or "sqlite"`, name)
	}
	return d, nil
}

func (d Dialect) String() string { return d.Pick("PostgreSQL", "SQLite") }

// Pick returns this dialect's spelling.
func (d Dialect) Pick(postgres, sqlite string) string {
	if d == SQLite {
		return sqlite
	}
	return postgres
}

// Now is an expression for the database's clock in Unix microseconds, as of the
// start of the statement. Processes compare times by this clock, not their own.
func (d Dialect) Now() string {
	return d.Pick(
		"(extract(epoch FROM statement_timestamp()) * 1000000)::bigint",
		"(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)")
}

// Ints encodes a list as one parameter, for [Dialect.InInts].
func (d Dialect) Ints(values []int64) string {
	list := append(make([]byte, 0, 2+8*len(values)), d.Pick("{", "[")...)
	for i, v := range values {
		if i > 0 {
			list = append(list, ',')
		}
		list = strconv.AppendInt(list, v, 10)
	}
	return string(append(list, d.Pick("}", "]")...))
}

// InInts is the condition that expr is among the [Dialect.Ints] in param, such as "$1".
func (d Dialect) InInts(expr, param string) string { return d.in(expr, param, "bigint") }

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// Texts encodes a list of UTF-8 strings without NUL as one parameter, for [Dialect.InTexts].
func (d Dialect) Texts(values []string) string {
	if len(values) == 0 {
		return d.Pick("{}", "[]")
	}
	if d == SQLite {
		list, _ := json.Marshal(values) // strings always encode
		return string(list)
	}
	escaped := make([]string, len(values))
	for i, v := range values {
		escaped[i] = arrayEscaper.Replace(v)
	}
	return `{"` + strings.Join(escaped, `","`) + `"}`
}

// InTexts is the condition that expr is among the [Dialect.Texts] in param.
func (d Dialect) InTexts(expr, param string) string { return d.in(expr, param, "text") }

func (d Dialect) in(expr, param, element string) string {
	if d == SQLite {
		return expr + " IN (SELECT value FROM json_each(" + param + "))"
	}
	// The subquery parses the list once, not once for each row.
	return expr + " = ANY ((SELECT " + param + "::text::" + element + "[])::" + element + "[])"
}
