package store

import (
	"context"
	"time"

	"github.com/lanebus/lanebus/internal/database"
)

const notParked = "(SELECT 1 FROM {parked} AS p WHERE p.lane = o.lane) IS NULL"

// Waiting is the first row of a key that is not parked.
type Waiting struct {
	Key, ID string
	Since   time.Time
}

// Waiting returns those among a topic's oldest limit rows.
func (s *Store) Waiting(ctx context.Context, topic string, limit int) (waiting []Waiting, err error) {
	err = s.read(ctx, func(q database.Querier) error {
		waiting = nil
		seen := map[int64]bool{}
		return q.Query(ctx, func(row database.Row) error {
			var lane, since int64
			var key []byte
			var id string
			err := row.Scan(&lane, &key, &id, &since)
			if !seen[lane] {
				seen[lane], waiting = true, append(waiting, Waiting{string(key), id, time.UnixMicro(since)})
			}
			return err
		}, s.sql("SELECT lane, key, message_id, stored_at FROM {pending} AS o WHERE topic = $1 AND "+notParked+" ORDER BY id LIMIT $2"), topic, int64(limit))
	})
	return waiting, err
}

// FindWaiting counts the rows of topics that match and are the first of a key
// that is not parked. With drop it deletes them.
func (s *Store) FindWaiting(ctx context.Context, topics []string, m Match, drop bool) (int, error) {
	found, err := database.Values[int64](ctx, s.DB, s.sql(`SELECT id FROM {pending} WHERE `+matches+` AND id IN (
		SELECT min(id) FROM {pending} AS o
		WHERE lane IN (SELECT lane FROM {pending} WHERE `+matches+` AND `+s.dialect.InTexts("topic", "$4")+`) AND `+notParked+` GROUP BY lane)`),
		append(m.args(), s.dialect.Texts(topics))...)
	if err != nil || !drop || len(found) == 0 {
		return len(found), err
	}
	var dropped int64
	err = s.locked(ctx, func(q database.Querier) (err error) {
		if dropped, err = q.Exec(ctx, s.sql("DELETE FROM {pending} WHERE "+s.dialect.InInts("id", "$1")), s.dialect.Ints(found)); err != nil {
			return err
		}
		if _, err := q.Exec(ctx, s.sql(deleteOrphans)); err != nil { // one may have been parked meanwhile
			return err
		}
		return s.newEpoch(ctx, q)
	})
	return int(dropped), err
}
