package marks

import (
	"strconv"
	"strings"

	"github.com/lanebus/lanebus/internal/database"
)

// A row with a holder is a claim, and one without is a mark. Times are Unix
// microseconds by the database's clock. Each row has its own expiry, so that
// stores with different retentions can share a table.
func schemaOf(d database.Dialect, table database.Table) database.Schema {
	return database.Schema{Dialect: d, Table: table, Versions: [][]string{{
		`CREATE TABLE IF NOT EXISTS ` + table.String() + ` (
	key        text` + d.Pick(` COLLATE "C"`, "") + ` PRIMARY KEY,
	expires_at bigint NOT NULL,
	holder     text,
	held_until bigint
)` + d.Pick("", " WITHOUT ROWID"),
		`CREATE INDEX IF NOT EXISTS ` + table.With("_expiry").Bare() + ` ON ` + table.String() + ` (expires_at)`,
	}}}
}

type statements struct {
	mark, acquire, isDone, renew, complete, release, expire, newest string
}

func statementsFor(d database.Dialect, table database.Table) statements {
	fill := strings.NewReplacer("{table}", table.String(), "{now}", d.Now(), "{batch}", strconv.Itoa(sweepBatch)).Replace
	return statements{
		mark: fill(`INSERT INTO {table} (key, expires_at) VALUES ($1, {now} + $2) ON CONFLICT (key) DO NOTHING`),
		acquire: fill(`INSERT INTO {table} AS t (key, holder, held_until, expires_at) VALUES ($1, $2, {now} + $3, {now} + $3 + $4)
			ON CONFLICT (key) DO UPDATE SET holder = excluded.holder, held_until = excluded.held_until, expires_at = excluded.expires_at
			WHERE t.holder = excluded.holder OR t.held_until <= {now}`),
		isDone:   fill(`SELECT count(*) > 0 FROM {table} WHERE key = $1 AND holder IS NULL`),
		renew:    fill(`UPDATE {table} SET held_until = {now} + $3, expires_at = {now} + $3 + $4 WHERE key = $1 AND holder = $2`),
		complete: fill(`UPDATE {table} SET holder = NULL, held_until = NULL, expires_at = {now} + $3 WHERE key = $1 AND holder = $2`),
		release:  fill(`DELETE FROM {table} WHERE key = $1 AND holder = $2`),
		newest:   fill(`SELECT coalesce(max(expires_at), 0) FROM {table}`),
		expire: fill(d.Pick(
			`DELETE FROM {table} WHERE key = ANY (ARRAY(
				SELECT key FROM {table} WHERE expires_at < {now} ORDER BY expires_at LIMIT {batch} FOR UPDATE SKIP LOCKED))`,
			`DELETE FROM {table} WHERE key IN (SELECT key FROM {table} WHERE expires_at < {now} ORDER BY expires_at LIMIT {batch})`)),
	}
}
