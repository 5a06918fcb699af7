package store

import (
	"context"

	"github.com/lanebus/lanebus/internal/database"
)

// Unknown is the [Store.LastID] of a role that may not read the sequence.
const Unknown = -1

// LastID returns the highest ID given out so far, committed or not. It reads no
// table, so it is cheap enough to poll.
func (s *Store) LastID(ctx context.Context) (int64, error) {
	if s.dialect == database.SQLite {
		return database.Value[int64](ctx, s.DB, "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = $1", s.Name())
	}
	return database.Value[int64](ctx, s.DB, `
		SELECT CASE WHEN has_sequence_privilege(name, 'SELECT, USAGE') THEN coalesce(pg_sequence_last_value(name::regclass), 0) ELSE -1 END
		FROM pg_get_serial_sequence($1, 'id') AS name`, s.pending.String())
}

// Writer is an open transaction that has written to the pending table, or is about to.
type Writer struct {
	// Name is empty between the two phases of a commit, which loses the name.
	Name string

	// XID is 0 until its first write.
	XID int64
}

// Writers lists them. Each has held its lock since before it took an ID. SQLite
// has none to list: it shows an ID only once it is committed.
func (s *Store) Writers(ctx context.Context) (writers []Writer, err error) {
	if s.dialect == database.SQLite {
		return nil, nil
	}
	// A transaction with savepoints has several XIDs. Its own is the oldest.
	err = s.DB.Query(ctx, func(row database.Row) error {
		var w Writer
		err := row.Scan(&w.Name, &w.XID)
		writers = append(writers, w)
		return err
	}, `SELECT CASE WHEN count(pid) = 0 THEN '' ELSE virtualtransaction END,
			coalesce((array_agg(transactionid::text::bigint ORDER BY age(transactionid) DESC)
				FILTER (WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted))[1], 0)
		FROM pg_locks GROUP BY virtualtransaction
		HAVING bool_or(relation = $1::text::regclass AND mode = 'RowExclusiveLock'
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`, s.pending.String())
	return writers, err
}

// HasWriters reports whether a transaction that has inserted rows may still be
// open. On SQLite it waits for that transaction, by taking the write lock.
func (s *Store) HasWriters(ctx context.Context) (bool, error) {
	if s.dialect == database.SQLite {
		return false, s.write(ctx, func(database.Querier) error { return nil })
	}
	writers, err := s.Writers(ctx)
	return len(writers) > 0, err
}

// openXIDs lists transactions that no statement so far has seen committed. Locks
// cannot tell that, because they are released a moment after the commit.
func openXIDs(ctx context.Context, q database.Querier) ([]int64, error) {
	return database.Values[int64](ctx, q, "SELECT pg_snapshot_xip(pg_current_snapshot())::xid::text::bigint")
}
