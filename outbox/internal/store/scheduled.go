package store

import (
	"context"
	"time"

	"github.com/lanebus/lanebus/internal/database"
)

// UntilDue returns how long it is until a scheduled row of slots is due, or limit if that is sooner.
func (s *Store) UntilDue(ctx context.Context, slots Slots, limit time.Duration) (time.Duration, error) {
	var micros int64
	err := s.read(ctx, func(q database.Querier) (err error) {
		micros, err = database.Value[int64](ctx, q, s.sql(
			"SELECT coalesce((SELECT due_at FROM {scheduled} WHERE due_at < {now} + $1 AND "+inSlots("$2")+" ORDER BY due_at LIMIT 1) - {now}, $1)"),
			limit.Microseconds(), int64(slots))
		return err
	})
	return time.Duration(min(micros, limit.Microseconds())) * time.Microsecond, err
}

// Release makes up to limit due rows of slots pending, earliest first, and returns how many.
func (s *Store) Release(ctx context.Context, slots Slots, limit int) (int, error) {
	var due []int64
	err := s.locked(ctx, func(q database.Querier) (err error) {
		// A locked row is being cancelled, in a transaction that may take long.
		due, err = database.Values[int64](ctx, q, s.sql("SELECT id FROM {scheduled} WHERE due_at <= {now} AND "+inSlots("$2")+" ORDER BY due_at, id LIMIT $1"+
			s.dialect.Pick(" FOR UPDATE SKIP LOCKED", "")), int64(limit), int64(slots))
		if err != nil || len(due) == 0 {
			return err
		}
		chosen, ids := " FROM {scheduled} WHERE "+s.dialect.InInts("id", "$1"), s.dialect.Ints(due)
		_, err = q.Exec(ctx, s.sql("INSERT INTO {pending} ("+messageColumns+", stored_at) SELECT "+messageColumns+", {now}"+chosen+" ORDER BY due_at, id"), ids)
		if err == nil {
			_, err = q.Exec(ctx, s.sql("DELETE"+chosen), ids)
		}
		return err
	})
	return len(due), err
}

// Cancel deletes the scheduled rows with these message IDs, and returns how many.
func (s *Store) Cancel(ctx context.Context, q database.Querier, ids []string) (int64, error) {
	return q.Exec(ctx, s.sql("DELETE FROM {scheduled} WHERE "+s.dialect.InTexts("message_id", "$1")), s.dialect.Texts(ids))
}
