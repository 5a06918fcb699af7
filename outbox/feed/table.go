package feed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox/feed/internal/checkpoints"
)

// Table describes a table of events for [FromTable]. Names are given as the
// database stores them, without quotes. Every field is required.
type Table[E any] struct {
	// Name is "events" or, on PostgreSQL, "schema.events". FromTable settles a
	// missing schema, once, by the search_path.
	Name string

	// Position is the column that orders the events, and needs an index.
	//
	// On PostgreSQL it is an identity or serial column whose sequence has the
	// default CACHE 1. Each value must be drawn by the transaction that inserts it,
	// so a replica or a foreign table is refused.
	//
	// On SQLite it is the INTEGER PRIMARY KEY, left to SQLite to choose, with
	// AUTOINCREMENT if the newest row is ever deleted.
	Position string

	// Columns are what Scan reads, in that order.
	Columns []string

	// Scan makes an event of a row; its Position is filled in afterwards. It must
	// call row.Scan once, and must not use the database.
	Scan func(row Row) (Event[E], error)
}

// Row is a row of a [Table]. Scan takes whatever the driver's own does.
type Row interface {
	Scan(dest ...any) error
}

// FromTable checks a table in the store's database and returns it as a source,
// which only ever reads it.
//
// On PostgreSQL, positions are not committed in order. The source therefore
// stops at a missing position until the transactions that could hold it have
// ended. It skips no late commit, passes a rollback, and is not delayed by
// transactions that append no event.
func FromTable[Tx, E any](ctx context.Context, store *Store[Tx], table Table[E]) (Source[E], error) {
	saved, _ := store.parts()
	if saved == nil {
		return nil, fmt.Errorf("feed: %w", errNoStore)
	}
	s, err := openTable(ctx, saved, table)
	if err != nil {
		return nil, fmt.Errorf("feed: table %.200q: %w", table.Name, err)
	}
	return s, nil
}

func openTable[E any](ctx context.Context, saved *checkpoints.Store, table Table[E]) (*tableSource[E], error) {
	if table.Name == "" || table.Position == "" || len(table.Columns) == 0 || slices.Contains(table.Columns, "") || table.Scan == nil {
		return nil, errors.New("fields Name, Position, Columns and Scan are all required")
	}
	name, err := qualify(ctx, saved.DB, table.Name)
	if err != nil {
		return nil, err
	}
	s := &tableSource[E]{scan: table.Scan, eventTable: eventTable{
		db: saved.DB, log: saved.Log, name: name,
		bare: table.Name, column: table.Position, position: "e." + database.Quote(table.Position),
	}}
	// With the table's alias, SQLite cannot take a misspelt column for a string.
	columns := s.position
	for _, column := range table.Columns {
		columns += ", e." + database.Quote(column)
	}
	s.selection = fmt.Sprintf("SELECT %s FROM %s e WHERE %[3]s > CAST($1 AS bigint) AND %[3]s <= CAST($2 AS bigint) ORDER BY %[3]s LIMIT $3",
		columns, s.name, s.position)
	if _, err := s.between(ctx, 0, 0, 0); err != nil {
		return nil, err
	}
	return s, s.check(ctx)
}

// qualify returns the name as SQL that means one table, whatever a session's search_path.
func qualify(ctx context.Context, db database.DB, name string) (string, error) {
	if schema, bare, ok := strings.Cut(name, "."); ok {
		return database.Quote(schema) + "." + database.Quote(bare), nil
	}
	ctx, cancel := checkpoints.Bounded(ctx)
	defer cancel()
	return database.Locate(ctx, db, name)
}

type eventTable struct {
	db  database.DB
	log *slog.Logger

	bare, column string // the names of the table and of its position

	name, position string // as SQL, with the table called e
}

func (t *eventTable) get(ctx context.Context, dest []any, statement string, args ...any) error {
	ctx, cancel := checkpoints.Bounded(ctx)
	defer cancel()
	return database.Get(ctx, t.db, dest, statement, args...)
}

func (t *eventTable) check(ctx context.Context) error {
	if t.db.Dialect() == database.Postgres {
		if _, err := t.appenders(ctx); err != nil {
			return err
		}
		return t.checkOrigin(ctx)
	}
	// A primary key that is not the row ID has an index of its own.
	var isRowID bool
	err := t.get(ctx, []any{&isRowID}, `SELECT EXISTS (SELECT 1 FROM pragma_table_info($1) WHERE name = $2 COLLATE NOCASE AND pk = 1)
		AND NOT EXISTS (SELECT 1 FROM pragma_index_list($1) WHERE origin = 'pk')`, t.bare, t.column)
	if err == nil && !isRowID {
		return fmt.Errorf("column %q is not its INTEGER PRIMARY KEY", t.column)
	}
	return err
}

func (t *eventTable) Head(ctx context.Context) (head int64, err error) {
	err = t.get(ctx, []any{&head}, "SELECT coalesce(max("+t.position+"), 0) FROM "+t.name+" e")
	return head, err
}

type tableSource[E any] struct {
	eventTable
	selection string
	scan      func(Row) (Event[E], error)
}

func (s *tableSource[E]) Read(ctx context.Context, after int64, limit int) (events []Event[E], err error) {
	// SQLite has one writer at a time, so its positions are committed in order.
	upTo := int64(math.MaxInt64)
	if s.db.Dialect() == database.Postgres {
		if upTo, err = s.settled(ctx, after, limit); err != nil || upTo == after {
			return nil, err
		}
	}
	return s.between(ctx, after, upTo, limit)
}

// between returns the events before a row that cannot be read, and its error
// only when that row comes first.
func (s *tableSource[E]) between(ctx context.Context, after, upTo int64, limit int) ([]Event[E], error) {
	ctx, cancel := checkpoints.Bounded(ctx)
	defer cancel()
	var (
		events     []Event[E]
		row        positionedRow
		unreadable bool
	)
	err := s.db.Query(ctx, func(next database.Row) error {
		row.Row, row.position = next, 0
		e, err := s.scan(&row)
		if err == nil && row.position == 0 {
			err = errors.New("the table's Scan did not scan the row")
		}
		if unreadable = err != nil; unreadable && row.position != 0 {
			return fmt.Errorf("the event at position %d: %w", row.position, err)
		}
		if err == nil {
			e.Position = row.position
			events = append(events, e)
		}
		return err
	}, s.selection, after, upTo, int64(limit))
	if err != nil && (!unreadable || len(events) == 0) {
		return nil, err
	}
	return events, nil
}

// positionedRow hides the first column from the user's Scan.
type positionedRow struct {
	database.Row
	position int64
	dest     []any
}

func (r *positionedRow) Scan(dest ...any) error {
	r.dest = append(append(r.dest[:0], &r.position), dest...)
	return r.Row.Scan(r.dest...)
}
