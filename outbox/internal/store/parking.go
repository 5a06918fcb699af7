package store

import (
	"cmp"
	"context"

	"github.com/lanebus/lanebus/internal/database"
)

// retryingPrefix starts the stored error of a parked row that relays go on trying.
// It is stored, so it never changes. An older relay leaves such a row parked.
const retryingPrefix = "retrying: "

// recordParking parks the keys of the rows that have an Err, and frees those of the rest.
func (s *Store) recordParking(ctx context.Context, q database.Querier, rows []*Row) error {
	if err := s.lock(ctx, q); err != nil {
		return err
	}
	// A missing exchange can park a whole batch, so rows with one error share a statement.
	type list struct{ ids, lanes []int64 }
	byError, seen := map[string]list{}, map[int64]bool{}
	for _, row := range rows {
		text := ""
		if row.Err != nil {
			if seen[row.Lane] {
				continue // a statement may write a lane only once
			}
			seen[row.Lane], text = true, parkingError(row)
		}
		byError[text] = list{append(byError[text].ids, row.ID), append(byError[text].lanes, row.Lane)}
	}
	chosen := " WHERE " + s.dialect.InInts("id", "$1") + " AND " + s.dialect.InInts("lane", "$2")
	for text, l := range byError {
		statement, args := "DELETE FROM {parked}"+chosen, []any{s.dialect.Ints(l.ids), s.dialect.Ints(l.lanes)}
		if text != "" {
			statement, args = `INSERT INTO {parked} AS p (lane, id, parked_at, error) SELECT lane, id, {now}, CAST($3 AS text) FROM {pending}`+chosen+`
				ON CONFLICT (lane) DO UPDATE SET error = excluded.error WHERE p.id = excluded.id AND p.error <> excluded.error`, append(args, text)
		}
		if _, err := q.Exec(ctx, s.sql(statement), args...); err != nil {
			return err
		}
	}
	return nil
}

// parkingError is never empty.
func parkingError(row *Row) string {
	if row.Retrying {
		return retryingPrefix + ErrorText(row.Err)
	}
	return cmp.Or(ErrorText(row.Err), "refused")
}

const deleteOrphans = "DELETE FROM {parked} AS p WHERE NOT EXISTS (SELECT 1 FROM {pending} AS o WHERE o.id = p.id)"

// ReadRetrying returns the parked rows that relays go on trying, in the order of
// their lanes. more says that it stopped at a limit.
func (s *Store) ReadRetrying(ctx context.Context, slots Slots, fromLane int64, maxRows, maxBytes int) (rows []*Row, more bool, err error) {
	if fromLane == 0 {
		if err := s.freeOrphans(ctx); err != nil {
			return nil, false, err
		}
	}
	err = s.read(ctx, func(q database.Querier) error {
		rows, more, err = readRows(ctx, q, maxRows, maxBytes, s.sql(`SELECT id, stored_at, `+messageColumns+` FROM {pending}
			WHERE id IN (SELECT id FROM {parked} WHERE lane >= $1 AND `+inSlots("$2")+` AND error LIKE '`+retryingPrefix+`%' ORDER BY lane LIMIT $3)
			ORDER BY lane`), fromLane, int64(slots), int64(maxRows))
		return err
	})
	for _, row := range rows {
		row.Parked = true
	}
	return rows, more, err
}

// freeOrphans frees the keys whose parked row is gone, as when a relay that had
// lost its lease parked it while another sent it.
func (s *Store) freeOrphans(ctx context.Context) error {
	return s.locked(ctx, func(q database.Querier) error {
		if freed, err := q.Exec(ctx, s.sql(deleteOrphans)); err != nil || freed == 0 {
			return err
		}
		return s.newEpoch(ctx, q)
	})
}
