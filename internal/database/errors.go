package database

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
)

// The drivers' errors, known by their methods so that none is linked.
type (
	postgresError interface {
		error
		SQLState() string
	}
	sqliteError interface {
		error
		Code() int
	}
)

// SQLite's primary result codes.
const (
	sqliteBusy     = 5
	sqliteLocked   = 6
	sqliteIOError  = 10
	sqliteFull     = 13
	sqliteCantOpen = 14
)

// fromServer reports whether err holds an answer of a database of that kind.
func fromServer(d Dialect, err error) bool {
	if d == SQLite {
		_, ok := errors.AsType[sqliteError](err)
		return ok
	}
	_, ok := errors.AsType[postgresError](err)
	return ok
}

// IsDown reports whether err says that the database cannot be reached or cannot
// take work now. It goes by the error alone, so any network error counts. The
// end of a context does not. For a user's statement, see [CauseOf].
func IsDown(err error) bool {
	if err == nil {
		return false
	}
	if state := sqlState(err); state != "" {
		// Connection, login, resources, shutdown, I/O; a standby; a session ended for idling.
		return hasAnyPrefix(state, "08", "28", "53", "57P", "58", "25006", "25P03")
	}
	if isBusy(err) || slices.Contains([]int{sqliteIOError, sqliteFull, sqliteCantOpen}, sqliteCode(err)) {
		return true
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return strings.Contains(err.Error(), "failed to connect") // pgx's own connect timeout
	}
	if _, ok := errors.AsType[net.Error](err); ok {
		return true
	}
	for _, lost := range [...]error{driver.ErrBadConn, sql.ErrConnDone, io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(err, lost) {
			return true
		}
	}
	// pgx and database/sql say these in words only.
	return slices.ContainsFunc([]string{"conn closed", "closed pool", "failed to connect", "sql: database is closed"},
		func(words string) bool { return strings.Contains(err.Error(), words) })
}

// IsConflict reports whether the work lost to a concurrent transaction and was
// undone: a serialization failure, a deadlock, or SQLite's lock.
func IsConflict(err error) bool {
	return err != nil && (hasAnyPrefix(sqlState(err), "40001", "40P01") || isBusy(err))
}

func isBusy(err error) bool {
	code := sqliteCode(err)
	return code == sqliteBusy || code == sqliteLocked || strings.Contains(err.Error(), "database is locked")
}

func sqlState(err error) string {
	if e, ok := errors.AsType[postgresError](err); ok {
		return e.SQLState()
	}
	return ""
}

func sqliteCode(err error) int {
	if e, ok := errors.AsType[sqliteError](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

func hasAnyPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(s, p) })
}
