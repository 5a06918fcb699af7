package postgres

import (
	"context"
	"fmt"
	"hash/fnv"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/internal/sqlstore/base"
)

func (Dialect) Versions(t sqlstore.Table, history [][]string) sqlstore.Versions {
	// The lock ends with the transaction, so it is safe behind a pooler. Its key
	// has no schema in it, because processes of every release must take the same one.
	key := fnv.New64a()
	_, _ = key.Write([]byte("lanebus " + t.Name())) // a hash never fails
	x := t.Expander(now)
	return base.Versions{
		Table: t, History: history,
		Exists: "SELECT to_regclass($1::text) IS NOT NULL",
		Create: x("CREATE TABLE IF NOT EXISTS {table_version} (version integer PRIMARY KEY)"),
		Newest: x("SELECT coalesce(max(version), 0) FROM {table_version}"),
		Record: func(version int) string {
			return x(fmt.Sprintf("INSERT INTO {table_version} (version) VALUES (%d) ON CONFLICT DO NOTHING", version))
		},
		Lock: step("SELECT pg_advisory_xact_lock($1::bigint)", int64(key.Sum64())),
		Hint: func(ctx context.Context, q database.Querier) string { return elsewhere(ctx, q, t) },
	}
}

// OutboxHistory gives the pending table one index, which grows at one end, since
// every business transaction pays for it.
func (Dialect) OutboxHistory(t sqlstore.Table) [][]string {
	const id = " (\n\tid         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,\n\t"
	const message = `
	lane       bigint NOT NULL,
	time_ns    bigint NOT NULL,
	tombstone  boolean NOT NULL,
	topic      text NOT NULL,
	message_id text NOT NULL,
	config     text NOT NULL,
	key        bytea NOT NULL,
	headers    bytea NOT NULL,
	body       bytea NOT NULL
)`
	x := t.Expander(now)
	return [][]string{{
		x("CREATE TABLE IF NOT EXISTS {outbox}" + id + "stored_at  bigint NOT NULL," + message),
		x("CREATE TABLE IF NOT EXISTS {outbox_scheduled}" + id + "due_at     bigint NOT NULL," + message),
		x("CREATE INDEX IF NOT EXISTS {index outbox_scheduled_due} ON {outbox_scheduled} (due_at, id)"),
		x("CREATE INDEX IF NOT EXISTS {index outbox_scheduled_message} ON {outbox_scheduled} (message_id)"),
		x(`CREATE TABLE IF NOT EXISTS {outbox_parked} (
	lane      bigint PRIMARY KEY,
	id        bigint NOT NULL,
	parked_at bigint NOT NULL,
	error     text NOT NULL
)`),
		x(`CREATE TABLE IF NOT EXISTS {outbox_relays} (
	id         text PRIMARY KEY,
	expires_at bigint NOT NULL,
	slots      bigint NOT NULL,
	epoch      bigint NOT NULL,
	troubles   text NOT NULL
)`),
	}}
}

func (Dialect) InboxHistory(t sqlstore.Table) [][]string {
	x := t.Expander(now)
	return [][]string{{
		x(`CREATE TABLE IF NOT EXISTS {inbox} (
	key        text COLLATE "C" PRIMARY KEY,
	expires_at bigint NOT NULL,
	holder     text,
	held_until bigint
)`),
		x("CREATE INDEX IF NOT EXISTS {index inbox_expiry} ON {inbox} (expires_at)"),
	}}
}

func (Dialect) FeedHistory(t sqlstore.Table) [][]string {
	x := t.Expander(now)
	return [][]string{{
		x(`CREATE TABLE IF NOT EXISTS {feed} (
	feed     text NOT NULL,
	segment  bigint NOT NULL,
	position bigint NOT NULL,
	runner   text NOT NULL DEFAULT '',
	token    text NOT NULL DEFAULT '',
	trouble  text NOT NULL DEFAULT '',
	PRIMARY KEY (feed, segment)
)`),
		x(`CREATE TABLE IF NOT EXISTS {feed_runners} (
	feed        text NOT NULL,
	runner      text NOT NULL,
	joined_at   bigint NOT NULL,
	alive_until bigint NOT NULL,
	PRIMARY KEY (feed, runner)
)`),
		x(`CREATE TABLE IF NOT EXISTS {feed_sources} (
	feed   text PRIMARY KEY,
	source text NOT NULL
)`),
	}}
}
