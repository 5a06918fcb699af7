// Package store holds the outbox's tables and every statement on them.
package store

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/lanebus/lanebus/internal/database"
)

const defaultTable = "lanebus_outbox"

// Tables names one outbox's tables.
type Tables struct {
	dialect database.Dialect
	pending database.Table
	names   *strings.Replacer
}

// NewTables checks the name of the main table. Empty means the default.
func NewTables(d database.Dialect, name string) (Tables, error) {
	t, err := database.ParseTable(d, cmp.Or(name, defaultTable))
	return tablesOf(d, t), err
}

// Settle returns the tables with their schema fixed; see [database.Settle].
func (t Tables) Settle(ctx context.Context, db database.DB, log *slog.Logger) (Tables, error) {
	settled, err := database.Settle(ctx, db, t.pending, log)
	return tablesOf(t.dialect, settled), err
}

func tablesOf(d database.Dialect, t database.Table) Tables {
	return Tables{dialect: d, pending: t, names: strings.NewReplacer(
		"{pending}", t.String(),
		"{scheduled}", t.With("_scheduled").String(),
		"{parked}", t.With("_parked").String(),
		"{relays}", t.With("_relays").String(),
		"{due_index}", t.With("_scheduled_due").Bare(),
		"{id_index}", t.With("_scheduled_message").Bare(),
		"{name}", t.Name(),
		"{now}", d.Now(),
		"{bytes}", d.Pick("bytea", "blob"),
		// SQLite would otherwise reuse the ID of a deleted row.
		"{serial}", d.Pick("bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "integer PRIMARY KEY AUTOINCREMENT"),
	)}
}

// sql fills in the names in braces.
func (t Tables) sql(statement string) string { return t.names.Replace(statement) }

// Name is the main table's, which is also the channel of its notifications.
func (t Tables) Name() string { return t.pending.Name() }

// Payload tells this outbox's notifications from those of one with the same name
// in another schema. The channel cannot, because older processes use it too; their
// payload is empty.
func (t Tables) Payload() string { return hex.EncodeToString([]byte(t.pending.Schema())) }

// messageColumns are what a pending row and a scheduled one have in common.
const messageColumns = "lane, topic, message_id, config, time_ns, tombstone, key, headers, body"

// Schema returns the tables' history. Times are Unix microseconds unless named otherwise.
func (t Tables) Schema() database.Schema {
	const message = `
	lane       bigint NOT NULL,
	time_ns    bigint NOT NULL,
	tombstone  boolean NOT NULL,
	topic      text NOT NULL,
	message_id text NOT NULL,
	config     text NOT NULL,
	key        {bytes} NOT NULL,
	headers    {bytes} NOT NULL,
	body       {bytes} NOT NULL
)`
	// The pending table has one index, and it grows at one end, since every
	// business transaction pays for it.
	first := []string{
		"CREATE TABLE IF NOT EXISTS {pending} (\n\tid         {serial},\n\tstored_at  bigint NOT NULL," + message,
		"CREATE TABLE IF NOT EXISTS {scheduled} (\n\tid         {serial},\n\tdue_at     bigint NOT NULL," + message,
		"CREATE INDEX IF NOT EXISTS {due_index} ON {scheduled} (due_at, id)",
		"CREATE INDEX IF NOT EXISTS {id_index} ON {scheduled} (message_id)",
		`CREATE TABLE IF NOT EXISTS {parked} (
	lane      bigint PRIMARY KEY,
	id        bigint NOT NULL,
	parked_at bigint NOT NULL,
	error     text NOT NULL
)`,
		`CREATE TABLE IF NOT EXISTS {relays} (
	id         text PRIMARY KEY,
	expires_at bigint NOT NULL,
	slots      bigint NOT NULL,
	epoch      bigint NOT NULL,
	troubles   text NOT NULL
)`,
	}
	for i := range first {
		first[i] = t.sql(first[i])
	}
	return database.Schema{Dialect: t.dialect, Table: t.pending, Versions: [][]string{first}}
}

// Store is one outbox in one database.
type Store struct {
	Tables
	DB database.DB

	// Lease is how long a relay that is not heard from keeps its slots.
	Lease time.Duration

	inserts map[insertKind]string
}

// New returns the store of tables in db.
func New(db database.DB, tables Tables, lease time.Duration) *Store {
	return &Store{Tables: tables, DB: db, Lease: lease, inserts: tables.insertStatements()}
}

// settings last for one transaction, so they are safe behind a pooler. An outbox
// is usually empty when it is analysed, and a plan made for that would read the
// whole table for every batch of a backlog. The timeout frees the locks of a
// process that freezes, before the other relays' leases run out.
const settings = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('jit', 'off', true), set_config('idle_in_transaction_session_timeout', $1, true)`

// write runs work in a transaction, again after a conflict.
func (s *Store) write(ctx context.Context, work func(database.Querier) error) error {
	_, err := database.Persist(ctx, func() (struct{}, error) {
		return struct{}{}, database.InTx(ctx, s.DB, func(tx database.Tx) error {
			if s.dialect == database.Postgres {
				if _, err := tx.Exec(ctx, settings, strconv.FormatInt(s.Lease.Milliseconds()/2, 10)); err != nil {
					return err
				}
			}
			return work(tx)
		})
	})
	return err
}

// read is write for work that changes nothing, and takes no lock on SQLite.
func (s *Store) read(ctx context.Context, work func(database.Querier) error) error {
	if s.dialect == database.SQLite {
		return work(s.DB)
	}
	return s.write(ctx, work)
}

// lock makes changes to relays, parked keys and due messages take turns until
// the transaction ends. Writers never take it. SQLite's write lock does as much.
func (s *Store) lock(ctx context.Context, q database.Querier) error {
	if s.dialect == database.SQLite {
		return nil
	}
	const space = 0x6c627573 // "lbus"
	_, err := q.Exec(ctx, fmt.Sprintf("SELECT pg_advisory_xact_lock(%d, $1::text::regclass::oid::integer)", space), s.pending.String())
	return err
}

// locked is write under [Store.lock].
func (s *Store) locked(ctx context.Context, work func(database.Querier) error) error {
	return s.write(ctx, func(q database.Querier) error {
		if err := s.lock(ctx, q); err != nil {
			return err
		}
		return work(q)
	})
}
