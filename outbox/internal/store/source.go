package store

import (
	"context"
	"slices"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/eventsource"
)

// KeepSources stores source in the rows of events that have none, and gives each
// the source that was stored first, by whichever relay. It returns rows without
// those that were deleted meanwhile. Other messages cost no statement.
func (s *Store) KeepSources(ctx context.Context, rows []*Row, source string) ([]*Row, error) {
	lacks := func(row *Row) bool { return row.Err == nil && eventsource.Missing(row.Message) }
	if !slices.ContainsFunc(rows, lacks) {
		return rows, nil
	}
	offers, newest := map[string][]int64{}, int64(0)
	for _, row := range rows {
		if lacks(row) {
			offer := eventsource.For(row.Message.Topic, source)
			offers[offer], newest = append(offers[offer], row.ID), max(newest, row.StoredAt)
		}
	}
	// A header's last value counts, so one put in front loses to an earlier relay's.
	// SQLite's || is for text.
	statement := s.sql("UPDATE {pending} SET headers = " + s.dialect.Pick("$1::bytea || headers", "unhex(hex($1) || hex(headers))") +
		" WHERE " + s.dialect.InInts("id", "$2") + " AND stored_at <= $3 RETURNING id, headers")
	kept := map[int64]string{}
	err := s.write(ctx, func(q database.Querier) error {
		clear(kept)
		for offer, ids := range offers {
			err := q.Query(ctx, func(row database.Row) error {
				var id int64
				var encoded []byte
				if err := row.Scan(&id, &encoded); err != nil {
					return err
				}
				headers, err := parseHeaders(encoded)
				kept[id] = headers[eventsource.Header]
				return err
			}, statement, appendHeaders(nil, map[string]string{eventsource.Header: offer}), s.dialect.Ints(ids), newest)
			if err != nil {
				return err
			}
		}
		return nil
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
