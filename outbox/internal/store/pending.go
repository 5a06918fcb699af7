package store

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/transports"
)

// End is above every row's ID.
const End = math.MaxInt64

// Row is a pending message.
type Row struct {
	ID, Lane, StoredAt int64
	Message            transports.Message
	Size               int

	// Err says why the row's key must be parked, and Retrying that the cause may pass.
	Err      error
	Retrying bool

	// Parked says that the row was read although its key is parked.
	Parked bool
}

// Scan says which rows to read. Those of parked keys are always left out.
type Scan struct {
	Relay    string
	Slots    Slots
	From, To int64 // IDs; To is not included

	SkipIDs, SkipLanes []int64
	SkipTopics         []string

	MaxRows, MaxBytes int

	// ListOpen asks for [Batch.Open].
	ListOpen bool
}

// Batch is the result of a [Scan].
type Batch struct {
	Rows []*Row

	// Next is the lowest ID at which more may be found, or [End].
	Next int64

	// Share is what the database says that the relay owns, after the rows were read.
	Share Share

	// Open holds the XIDs of transactions that were still open after the rows were read.
	Open []int64
}

// Read returns pending rows in the order of their IDs.
func (s *Store) Read(ctx context.Context, scan Scan) (Batch, error) {
	var batch Batch
	err := s.read(ctx, func(q database.Querier) (err error) {
		var full bool
		if batch.Rows, full, err = s.scan(ctx, q, scan); err != nil {
			return err
		}
		if scan.ListOpen {
			if batch.Open, err = openXIDs(ctx, q); err != nil {
				return err
			}
		}
		err = database.Get(ctx, q, []any{(*int64)(&batch.Share.Slots), &batch.Share.Epoch, &batch.Next}, s.sql(`
			SELECT slots, epoch, coalesce((SELECT id FROM {pending} WHERE id >= $2 ORDER BY id LIMIT 1), $3)
			FROM {relays} WHERE id = $1 AND expires_at > {now}`), scan.Relay, scan.To, int64(End))
		if full {
			batch.Next = batch.Rows[len(batch.Rows)-1].ID + 1
		}
		if errors.Is(err, database.ErrNoRows) {
			return nil // the lease is over, and the share is empty
		}
		return err
	})
	return batch, err
}

func (s *Store) scan(ctx context.Context, q database.Querier, scan Scan) (rows []*Row, full bool, err error) {
	d := s.dialect
	// Unlike = ANY, this makes PostgreSQL hash the list.
	notIn := func(column, param string) string {
		return d.Pick(column+" NOT IN (SELECT unnest("+param+"::text::bigint[]))", "NOT "+d.InInts(column, param))
	}
	return readRows(ctx, q, scan.MaxRows, scan.MaxBytes, s.sql(`SELECT id, stored_at, `+messageColumns+` FROM {pending} AS o
		WHERE id >= $1 AND id < $2 AND `+inSlots("$3")+`
			AND NOT `+d.InTexts("topic", "$4")+` AND `+notIn("lane", "$5")+` AND `+notIn("id", "$6")+`
			AND `+notParked+`
		ORDER BY id LIMIT $7`),
		scan.From, scan.To, int64(scan.Slots), d.Texts(scan.SkipTopics), d.Ints(scan.SkipLanes), d.Ints(scan.SkipIDs), int64(scan.MaxRows))
}

var errEnough = errors.New("enough bytes")

// readRows runs a query for whole rows, which has maxRows as its limit. full says that it reached either limit.
func readRows(ctx context.Context, q database.Querier, maxRows, maxBytes int, statement string, args ...any) (rows []*Row, full bool, err error) {
	known, bytes := configs{}, 0
	err = q.Query(ctx, func(from database.Row) error {
		row, err := scanRow(from, known)
		if err != nil {
			return err
		}
		rows = append(rows, row)
		if bytes += row.Size; bytes >= maxBytes {
			return errEnough
		}
		return nil
	}, statement, args...)
	if errors.Is(err, errEnough) {
		return rows, true, nil
	}
	return rows, len(rows) == maxRows, err
}

func scanRow(from database.Row, known configs) (*Row, error) {
	var (
		row          Row
		m            = &row.Message
		config       string
		nanos        int64
		key, headers []byte
	)
	if err := from.Scan(&row.ID, &row.StoredAt, &row.Lane, &m.Topic, &m.ID, &config, &nanos, &m.Tombstone, &key, &headers, &m.Body); err != nil {
		return nil, err
	}
	m.Key, m.Time = string(key), time.Unix(0, nanos)
	if len(m.Body) == 0 {
		m.Body = nil
	}
	if m.Headers, row.Err = parseHeaders(headers); row.Err == nil {
		m.Config, row.Err = known.parse(config)
	}
	row.Size = Size(m)
	return &row, nil
}

// Finish deletes the rows that the broker confirmed, which frees a parked key,
// and parks the keys of those that have an Err.
func (s *Store) Finish(ctx context.Context, rows []*Row) error {
	var (
		confirmed []int64
		newest    int64
		parking   []*Row
	)
	for _, row := range rows {
		if row.Err != nil || row.Parked {
			parking = append(parking, row)
		}
		if row.Err == nil {
			confirmed, newest = append(confirmed, row.ID), max(newest, row.StoredAt)
		}
	}
	return s.write(ctx, func(q database.Querier) error {
		// After a failover to a standby that lagged, an ID can belong to a newer row.
		_, err := q.Exec(ctx, s.sql("DELETE FROM {pending} WHERE "+s.dialect.InInts("id", "$1")+" AND stored_at <= $2"),
			s.dialect.Ints(confirmed), newest)
		if err != nil || len(parking) == 0 {
			return err
		}
		return s.recordParking(ctx, q, parking)
	})
}
