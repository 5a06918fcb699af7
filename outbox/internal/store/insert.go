package store

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/transports"
)

type insertKind struct{ batch, scheduled, notify bool }

// insertStatements builds each statement once, off the writers' path.
func (t Tables) insertStatements() map[insertKind]string {
	// A batch is one blob of all its bytes and one JSON list of the rest, so the
	// statement is the same for every size and needs no driver's array support.
	const fields = `CAST(value ->> 0 AS bigint), value ->> 1, value ->> 2, value ->> 3,
	CAST(value ->> 4 AS bigint), CAST(value ->> 5 AS boolean),
	substr(CAST($1 AS {bytes}), CAST(value ->> 6 AS integer), CAST(value ->> 7 AS integer)),
	substr(CAST($1 AS {bytes}), CAST(value ->> 8 AS integer), CAST(value ->> 9 AS integer)),
	substr(CAST($1 AS {bytes}), CAST(value ->> 10 AS integer), CAST(value ->> 11 AS integer))`
	list := t.dialect.Pick(
		"jsonb_array_elements($2::text::jsonb) WITH ORDINALITY AS list (value, place) ORDER BY place",
		"json_each($2) ORDER BY json_each.key")
	const one = "$1, $2, $3, $4, $5, $6, $7, $8, $9"
	const pending, scheduled = "INSERT INTO {pending} (" + messageColumns + ", stored_at) ", "INSERT INTO {scheduled} (" + messageColumns + ", due_at) "

	statements := map[insertKind]string{
		{}:                             t.sql(pending + "VALUES (" + one + ", {now})"),
		{batch: true}:                  t.sql(pending + "SELECT " + fields + ", {now} FROM " + list),
		{scheduled: true}:              t.sql(scheduled + "VALUES (" + one + ", $10)"),
		{scheduled: true, batch: true}: t.sql(scheduled + "SELECT " + fields + ", CAST($3 AS bigint) FROM " + list),
	}
	for kind, plain := range maps.Clone(statements) {
		kind.notify = true
		statements[kind] = t.dialect.Pick("WITH inserted AS ("+plain+t.sql(") SELECT pg_notify('{name}', '"+t.Payload()+"')"), plain)
	}
	return statements
}

// Insert adds pending rows in one statement, in order. With notify, PostgreSQL
// tells the listening relays at the commit.
func (s *Store) Insert(ctx context.Context, q database.Querier, msgs []transports.Message, notify bool) error {
	_, err := q.Exec(ctx, s.inserts[insertKind{batch: len(msgs) > 1, notify: notify}], insertArgs(msgs)...)
	return err
}

// Schedule adds rows that become pending at due, in one statement.
func (s *Store) Schedule(ctx context.Context, q database.Querier, msgs []transports.Message, due time.Time, notify bool) error {
	notEarly := due.Add(time.Microsecond - 1).UnixMicro()
	_, err := q.Exec(ctx, s.inserts[insertKind{batch: len(msgs) > 1, scheduled: true, notify: notify}], append(insertArgs(msgs), notEarly)...)
	return err
}

func insertArgs(msgs []transports.Message) []any {
	if len(msgs) == 1 {
		m := &msgs[0]
		body := m.Body
		if body == nil {
			body = []byte{} // nil would be NULL
		}
		return []any{
			Lane(m.Topic, m.Key), m.Topic, m.ID, encodeConfig(m.Config), m.Time.UnixNano(), m.Tombstone,
			append([]byte{}, m.Key...), appendHeaders([]byte{}, m.Headers), body,
		}
	}
	var (
		blob   = []byte{0} // SQLite takes any part of an empty blob for NULL
		list   = make([][12]any, len(msgs))
		config string
	)
	for i := range msgs {
		m := &msgs[i]
		if i == 0 || m.Config != msgs[i-1].Config {
			config = encodeConfig(m.Config)
		}
		key := len(blob)
		blob = append(blob, m.Key...)
		headers := len(blob)
		blob = appendHeaders(blob, m.Headers)
		body := len(blob)
		blob = append(blob, m.Body...)
		list[i] = [...]any{
			Lane(m.Topic, m.Key), m.Topic, m.ID, config, m.Time.UnixNano(), m.Tombstone,
			key + 1, headers - key, headers + 1, body - headers, body + 1, len(blob) - body,
		}
	}
	text, _ := json.Marshal(list) // numbers and strings always encode
	return []any{blob, string(text)}
}

// Size is about how many bytes m takes in a row and in memory.
func Size(m *transports.Message) int {
	const overhead = 200
	size := overhead + len(m.Topic) + len(m.ID) + len(m.Key) + len(m.Body)
	for name, value := range m.Headers {
		size += len(name) + len(value)
	}
	return size
}
