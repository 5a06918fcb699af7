package store

import (
	"context"
	"strings"
	"time"

	"github.com/lanebus/lanebus/internal/database"
)

// Counts is the size of an outbox.
type Counts struct {
	Pending, Scheduled int64
	Oldest             time.Duration
}

// Count reads the pending and scheduled tables whole.
func (s *Store) Count(ctx context.Context) (Counts, error) {
	var c Counts
	var micros int64
	err := database.Get(ctx, s.DB, []any{&c.Pending, &micros, &c.Scheduled},
		s.sql("SELECT count(*), coalesce({now} - min(stored_at), 0), (SELECT count(*) FROM {scheduled}) FROM {pending}"))
	c.Oldest = time.Duration(max(micros, 0)) * time.Microsecond
	return c, err
}

// HasWork reports whether any row is pending or due.
func (s *Store) HasWork(ctx context.Context) (bool, error) {
	return database.Value[bool](ctx, s.DB, s.sql(
		"SELECT EXISTS (SELECT 1 FROM {pending}) OR EXISTS (SELECT 1 FROM {scheduled} WHERE due_at <= {now})"))
}

// Parked is the row that holds up a key.
type Parked struct {
	Lane                  int64
	Topic, Key, ID, Error string
	Since                 time.Time
	Retrying              bool
}

// Parked returns up to limit parked rows, oldest first, and how many there are.
func (s *Store) Parked(ctx context.Context, limit int) (parked []Parked, total int64, err error) {
	err = s.read(ctx, func(q database.Querier) error {
		return q.Query(ctx, func(row database.Row) error {
			var p Parked
			var key []byte
			var since int64
			err := row.Scan(&p.Lane, &p.Topic, &key, &p.ID, &p.Error, &since, &total)
			p.Key, p.Since = string(key), time.UnixMicro(since)
			p.Error, p.Retrying = strings.CutPrefix(p.Error, retryingPrefix)
			parked = append(parked, p)
			return err
		}, s.sql(`SELECT p.lane, o.topic, o.key, o.message_id, p.error, p.parked_at, (SELECT count(*) FROM {parked})
			FROM (SELECT * FROM {parked} ORDER BY id LIMIT $1) AS p JOIN {pending} AS o ON o.id = p.id ORDER BY p.id`), int64(limit))
	})
	return parked, total, err
}

// ParkedDepths returns how many rows each parked lane has.
func (s *Store) ParkedDepths(ctx context.Context) (map[int64]int64, error) {
	depths := map[int64]int64{}
	err := s.DB.Query(ctx, func(row database.Row) error {
		var lane, depth int64
		err := row.Scan(&lane, &depth)
		depths[lane] = depth
		return err
	}, s.sql("SELECT lane, count(*) FROM {pending} WHERE lane IN (SELECT lane FROM {parked}) GROUP BY lane"))
	return depths, err
}

// Match selects rows. An empty field matches any.
type Match struct{ Topic, Key, ID string }

const matches = `(CAST($1 AS text) = '' OR topic = $1) AND (length(CAST($2 AS {bytes})) = 0 OR key = $2)
	AND (CAST($3 AS text) = '' OR message_id = $3)`

func (m Match) args() []any { return []any{m.Topic, append([]byte{}, m.Key...), m.ID} }

// Unpark frees the keys whose parked row matches, and returns how many. With
// drop it deletes those rows.
func (s *Store) Unpark(ctx context.Context, m Match, drop bool) (int, error) {
	var freed []int64
	err := s.locked(ctx, func(q database.Querier) (err error) {
		freed, err = database.Values[int64](ctx, q, s.sql(`DELETE FROM {parked} AS p
			WHERE EXISTS (SELECT 1 FROM {pending} AS o WHERE o.id = p.id AND `+matches+`) RETURNING id`), m.args()...)
		if err != nil || len(freed) == 0 {
			return err
		}
		if drop {
			if _, err := q.Exec(ctx, s.sql("DELETE FROM {pending} WHERE "+s.dialect.InInts("id", "$1")), s.dialect.Ints(freed)); err != nil {
				return err
			}
		}
		return s.newEpoch(ctx, q)
	})
	return len(freed), err
}

// Remove deletes the scheduled and pending rows that match, and returns how many.
func (s *Store) Remove(ctx context.Context, m Match) (int, error) {
	var removed int64
	err := s.write(ctx, func(q database.Querier) error {
		removed = 0
		// In this order, a row that falls due meanwhile is caught by the second.
		for _, table := range [...]string{"{scheduled}", "{pending}"} {
			n, err := q.Exec(ctx, s.sql("DELETE FROM "+table+" WHERE "+matches), m.args()...)
			if err != nil {
				return err
			}
			removed += n
		}
		// The lock comes after the long part, since relays need it to keep their leases.
		if err := s.lock(ctx, q); err != nil {
			return err
		}
		if _, err := q.Exec(ctx, s.sql(deleteOrphans)); err != nil {
			return err
		}
		return s.newEpoch(ctx, q)
	})
	return int(removed), err
}

func (s *Store) newEpoch(ctx context.Context, q database.Querier) error {
	_, err := q.Exec(ctx, s.sql("UPDATE {relays} SET epoch = epoch + 1"))
	return err
}
