package database

import "strconv"

// Cause is who may be to blame for an error of a statement that a user wrote.
type Cause int

// The causes.
const (
	// CauseStatement is the statement or its data, or no database error at all.
	CauseStatement Cause = iota

	// CauseLimit is a limit that the statement passed, as all do on a sick server.
	CauseLimit

	// CauseIdle is a session that the server ended for taking too long.
	CauseIdle

	// CauseConflict is another transaction; see [IsConflict].
	CauseConflict

	// CauseSpace is a disk that is full, or too small for the statement.
	CauseSpace

	// CauseEither is a failure that both an outage and a statement can bring about.
	CauseEither

	// CauseOutage is a connection that was refused or lost.
	CauseOutage
)

// CauseOf classifies the answer of a database of that kind in err, and returns its code.
func CauseOf(d Dialect, err error) (cause Cause, code string) {
	if !fromServer(d, err) {
		return CauseStatement, ""
	}
	if code = sqlState(err); d == SQLite {
		code = strconv.Itoa(sqliteCode(err))
	}
	switch {
	case IsConflict(err):
		return CauseConflict, code
	case code == "53100", sqliteCode(err) == sqliteFull:
		return CauseSpace, code
	case hasAnyPrefix(code, "08P01", "53400", "55P03", "57014"): // protocol, configured limit, lock timeout, cancelled
		return CauseLimit, code
	case hasAnyPrefix(code, "25P03", "25P04"):
		return CauseIdle, code
	case IsRefusal(err), hasAnyPrefix(sqlState(err), "08", "28", "57P"):
		return CauseOutage, code
	case IsDown(err):
		return CauseEither, code
	}
	return CauseStatement, code
}

// IsRefusal reports whether PostgreSQL had no connection to give.
func IsRefusal(err error) bool { return err != nil && sqlState(err) == "53300" }

// IsDenied reports whether PostgreSQL's user lacks a privilege.
func IsDenied(err error) bool { return err != nil && sqlState(err) == "42501" }
