package base

import (
	"cmp"
	"context"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/sqlstore"
)

// RetryingPrefix starts the stored error of a parked row that relays go on trying.
// It is stored, so it never changes. An older relay leaves such a row parked.
const RetryingPrefix = "retrying: "

// recordParking parks the keys of the rows that have an Err, and frees those of the rest.
func (o *Outbox) recordParking(ctx context.Context, q database.Querier, rows []*sqlstore.Row) error {
	if err := o.Lock.run(ctx, q); err != nil {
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
	for text, l := range byError {
		statement, args := o.SQL.UnparkSent, []any{o.Ints(l.ids), o.Ints(l.lanes)}
		if text != "" {
			statement, args = o.SQL.Park, append(args, text)
		}
		if err := exec(ctx, q, statement, args...); err != nil {
			return err
		}
	}
	return nil
}

// parkingError is never empty.
func parkingError(row *sqlstore.Row) string {
	if row.Retrying {
		return RetryingPrefix + sqlstore.ErrorText(row.Err)
	}
	return cmp.Or(sqlstore.ErrorText(row.Err), "refused")
}

func (o *Outbox) ReadRetrying(ctx context.Context, shards sqlstore.Shards, fromLane int64, maxRows, maxBytes int) (rows []*sqlstore.Row, more bool, err error) {
	if fromLane == 0 {
		if err := o.freeOrphans(ctx); err != nil {
			return nil, false, err
		}
	}
	err = o.read(ctx, func(q database.Querier) error {
		rows, more, err = readRows(ctx, q, maxRows, maxBytes, o.SQL.ReadRetrying, fromLane, int64(shards), int64(maxRows))
		return err
	})
	for _, row := range rows {
		row.Parked = true
	}
	return rows, more, err
}

// freeOrphans frees the keys whose parked row is gone, as when a relay that had
// lost its lease parked it while another sent it.
func (o *Outbox) freeOrphans(ctx context.Context) error {
	return o.locked(ctx, func(q database.Querier) error {
		if freed, err := q.Exec(ctx, o.SQL.DeleteOrphans); err != nil || freed == 0 {
			return err
		}
		return exec(ctx, q, o.SQL.NewEpoch)
	})
}
