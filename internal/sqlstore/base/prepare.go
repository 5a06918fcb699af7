package base

import (
	"context"
	"slices"
	"time"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/eventsource"
	"github.com/lanebus/lanebus/internal/sqlstore"
)

func (o *Outbox) UntilDue(ctx context.Context, shards sqlstore.Shards, limit time.Duration) (time.Duration, error) {
	var micros int64
	err := o.read(ctx, func(q database.Querier) error {
		return database.Get(ctx, q, []any{&micros}, o.SQL.UntilDue, limit.Microseconds(), int64(shards))
	})
	return time.Duration(min(micros, limit.Microseconds())) * time.Microsecond, err
}

func (o *Outbox) Release(ctx context.Context, shards sqlstore.Shards, limit int) (int, error) {
	var due []int64
	err := o.locked(ctx, func(q database.Querier) (err error) {
		if due, err = database.Values[int64](ctx, q, o.SQL.ListDue, int64(limit), int64(shards)); err != nil || len(due) == 0 {
			return err
		}
		if err := exec(ctx, q, o.SQL.CopyDue, o.Ints(due)); err != nil {
			return err
		}
		return exec(ctx, q, o.SQL.DeleteDue, o.Ints(due))
	})
	return len(due), err
}

func (o *Outbox) KeepSources(ctx context.Context, rows []*sqlstore.Row, source string) ([]*sqlstore.Row, error) {
	lacks := func(row *sqlstore.Row) bool { return row.Err == nil && eventsource.Missing(row.Message) }
	if !slices.ContainsFunc(rows, lacks) {
		return rows, nil
	}
	offers, all, newest := map[string][]int64{}, []int64(nil), int64(0)
	for _, row := range rows {
		if lacks(row) {
			offer := eventsource.For(row.Message.Topic, source)
			offers[offer], all, newest = append(offers[offer], row.ID), append(all, row.ID), max(newest, row.StoredAt)
		}
	}
	kept := map[int64]string{}
	err := o.write(ctx, func(q database.Querier) error {
		clear(kept)
		for offer, ids := range offers {
			// A header's last value counts, so one put in front loses to an earlier relay's.
			header := sqlstore.AppendHeaders(nil, map[string]string{eventsource.Header: offer})
			if err := exec(ctx, q, o.SQL.PrependHeaders, header, o.Ints(ids), newest); err != nil {
				return err
			}
		}
		return q.Query(ctx, func(row database.Row) error {
			var id int64
			var encoded []byte
			if err := row.Scan(&id, &encoded); err != nil {
				return err
			}
			headers, err := sqlstore.ParseHeaders(encoded)
			kept[id] = headers[eventsource.Header]
			return err
		}, o.SQL.ReadHeaders, o.Ints(all), newest)
	})
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if source, ok := kept[row.ID]; ok {
			row.Message.Headers[eventsource.Header] = source
		}
	}
	return slices.DeleteFunc(rows, lacks), nil
}
