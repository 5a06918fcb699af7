package postgres

import (
	"errors"
	"slices"
	"strings"

	"github.com/lanebus/lanebus/internal/database"
)

// IsConflict reports a serialization failure or a deadlock.
func (Dialect) IsConflict(err error) bool { return among(sqlState(err), "40001", "40P01") }

func (d Dialect) CauseOf(err error) (cause database.Cause, code string) {
	switch code = sqlState(err); {
	case code == "":
	case d.IsConflict(err):
		cause = database.CauseConflict
	case code == "53100":
		cause = database.CauseSpace
	case code == "53300":
		cause = database.CauseRefused
	case among(code, "08P01", "53400", "55P03", "57014"): // protocol, configured limit, lock timeout, cancelled
		cause = database.CauseLimit
	case among(code, "25P03", "25P04"):
		cause = database.CauseIdle
	case among(code, "08", "28", "57P"):
		cause = database.CauseOutage
	case isDown(err):
		cause = database.CauseEither
	}
	return cause, code
}

// isDown reports whether err says that the database cannot be reached or cannot take work now.
func isDown(err error) bool {
	if state := sqlState(err); state != "" {
		// Connection, login, resources, shutdown, I/O; a standby; a session ended for idling.
		return among(state, "08", "28", "53", "57P", "58", "25006", "25P03")
	}
	return database.IsDisconnected(err)
}

// serverError is the drivers' error, known by its method so that none is linked.
type serverError interface {
	error
	SQLState() string
}

func sqlState(err error) string {
	if e, ok := errors.AsType[serverError](err); ok {
		return e.SQLState()
	}
	return ""
}

func among(state string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(state, p) })
}
