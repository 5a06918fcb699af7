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

	// Err says why the row can never be published.
	Err error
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

var errEnough = errors.New("enough bytes")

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
	known, bytes := configs{}, 0
	err = q.Query(ctx, func(from database.Row) error {
		row, err := scanRow(from, known)
		if err != nil {
			return err
		}
		rows = append(rows, row)
		if bytes += row.Size; bytes >= scan.MaxBytes {
			return errEnough
		}
		return nil
	}, s.sql(`SELECT id, stored_at, `+messageColumns+` FROM {pending} AS o
		WHERE id >= $1 AND id < $2 AND (CAST($3 AS bigint) >> CAST(lane & 63 AS integer)) & 1 = 1
			AND NOT `+d.InTexts("topic", "$4")+` AND `+notIn("lane", "$5")+` AND `+notIn("id", "$6")+`
			AND (SELECT 1 FROM {parked} AS p WHERE p.lane = o.lane) IS NULL
		ORDER BY id LIMIT $7`),
		scan.From, scan.To, int64(scan.Slots), d.Texts(scan.SkipTopics), d.Ints(scan.SkipLanes), d.Ints(scan.SkipIDs), int64(scan.MaxRows))
	if errors.Is(err, errEnough) {
		return rows, true, nil
	}
	return rows, len(rows) == scan.MaxRows, err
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

// Finish deletes the rows that the broker confirmed, and parks the keys of
// those that have an Err.
func (s *Store) Finish(ctx context.Context, rows []*Row) error {
	var (
		confirmed []int64
		newest    int64
		refused   []*Row
	)
	for _, row := range rows {
		if row.Err != nil {
			refused = append(refused, row)
			continue
		}
		confirmed, newest = append(confirmed, row.ID), max(newest, row.StoredAt)
	}
	return s.write(ctx, func(q database.Querier) error {
		// After a failover to a standby that lagged, an ID can belong to a newer row.
		_, err := q.Exec(ctx, s.sql("DELETE FROM {pending} WHERE "+s.dialect.InInts("id", "$1")+" AND stored_at <= $2"),
			s.dialect.Ints(confirmed), newest)
		if err != nil || len(refused) == 0 {
			return err
		}
		return s.park(ctx, q, refused)
	})
}

func (s *Store) park(ctx context.Context, q database.Querier, rows []*Row) error {
	if err := s.lock(ctx, q); err != nil {
		return err
	}
	statement := s.sql(`INSERT INTO {parked} (lane, id, parked_at, error)
		SELECT lane, id, {now}, CAST($3 AS text) FROM {pending} WHERE id = $1 AND lane = $2 ON CONFLICT DO NOTHING`)
	for _, row := range rows {
		if _, err := q.Exec(ctx, statement, row.ID, row.Lane, ErrorText(row.Err)); err != nil {
			return err
		}
	}
	return nil
}
