package database

import (
	"context"

	"github.com/lanebus/lanebus/internal/writegate"
)

// Superusers are exempt from the limits of a role and of a database.
const connectionLimit = `SELECT least(
	current_setting('max_connections')::bigint - current_setting('superuser_reserved_connections')::bigint,
	CASE WHEN NOT rolsuper THEN least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1)) END)
	FROM pg_catalog.pg_roles, pg_catalog.pg_database WHERE rolname = session_user AND datname = current_database()`

// OpenGate returns db's gate, after telling it the server's limit on
// connections, which may be below the pool's own.
func OpenGate(ctx context.Context, db DB) *writegate.Gate {
	if db.Dialect() == Postgres {
		// Without an answer, the gate learns from the first refusal.
		if limit, err := Value[int64](ctx, db, connectionLimit); err == nil {
			db.Gate().SetServerLimit(int(limit))
		}
	}
	return db.Gate()
}
