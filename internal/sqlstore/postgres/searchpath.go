package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/sqlstore"
)

const (
	// sampledConnections is how many of a pool's connections must agree on a
	// search_path that came from SET.
	sampledConnections = 4

	// sampleTimeout bounds the wait for each, since the pool may be smaller.
	sampleTimeout = time.Second
)

// Locate finds tables that exist where the search_path leads, as they are for a
// process that does not qualify their names. New ones go into its first schema.
func (Dialect) Locate(ctx context.Context, db database.DB, t sqlstore.Table, log *slog.Logger) (sqlstore.Table, error) {
	if t.Schema() != "" {
		return t, nil
	}
	version := t.With(sqlstore.VersionSuffix).Name()
	path, err := agreedPath(ctx, db, t.Name(), version)
	if err != nil {
		return t, fmt.Errorf("find the schema of table %s: %w", t, err)
	}
	homes := path.reachable(version)
	if len(homes) == 0 {
		if path.home(version) == "" {
			return t, fmt.Errorf("%w: the search_path has no schema for table %s", sqlstore.ErrNoSchema, t)
		}
		return t.In(path.home(version), nil), nil
	}
	found := map[string]string{}
	for name := range path.Tables {
		if schemas := path.reachable(name); len(schemas) > 0 {
			found[name] = schemas[0]
		}
	}
	if t = t.In(homes[0], found); len(homes) > 1 {
		log.Warn("lanebus: several schemas in the search_path have these tables; put the schema in the option Table to choose another",
			"using", t.String(), "schemas", homes)
	}
	return t, nil
}

// qualify is Locate for a user's table, whose name may be any text. It returns the
// name quoted, and with its schema if the table exists.
func qualify(ctx context.Context, db database.DB, name string) (string, error) {
	if schema, bare, ok := strings.Cut(name, "."); ok {
		return sqlstore.Quote(schema) + "." + sqlstore.Quote(bare), nil
	}
	ctx, cancel := context.WithTimeout(ctx, sqlstore.FeedTimeout)
	defer cancel()
	path, err := agreedPath(ctx, db, name, name)
	if schemas := path.reachable(name); len(schemas) > 0 {
		return sqlstore.Quote(schemas[0]) + "." + sqlstore.Quote(name), err
	}
	return sqlstore.Quote(name), err
}

// elsewhere names, for an error, the other schemas that have the tables.
func elsewhere(ctx context.Context, q database.Querier, t sqlstore.Table) string {
	name := t.With(sqlstore.VersionSuffix).Name()
	path, err := readSearchPath(ctx, q, name)
	if err != nil || len(path.Tables[name]) == 0 {
		return ""
	}
	return fmt.Sprintf(`; these schemas have one, to be named as "schema.%s": %.200q`, t.Name(), strings.Join(path.Tables[name], ", "))
}

// searchPath is what one connection sees.
type searchPath struct {
	// Schemas are those on the path, in order, less the system's and temporary ones.
	Schemas []string `json:"schemas"`

	// Set says that the path came from SET, and not from the connection's, the
	// role's or the database's settings.
	Set bool `json:"set"`

	// Tables has, by name, every schema that holds it, on the path or not.
	Tables map[string][]string `json:"tables"`
}

// searchPathQuery is one statement, because behind a pooler each may get another session.
const searchPathQuery = `SELECT json_build_object(
	'schemas', ARRAY(SELECT name FROM unnest(current_schemas(false)) WITH ORDINALITY AS path (name, place)
		WHERE NOT starts_with(name, 'pg_') ORDER BY place),
	'set', (SELECT source = 'session' FROM pg_settings WHERE name = 'search_path'),
	'tables', (SELECT json_object_agg(relname, schemas) FROM (
		SELECT c.relname, array_agg(n.nspname) AS schemas FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE starts_with(c.relname, $1::text) AND c.relkind IN ('r', 'p', 'v', 'm', 'f') GROUP BY c.relname) AS found))::text`

func readSearchPath(ctx context.Context, q database.Querier, prefix string) (path searchPath, err error) {
	text, err := database.Value[string](ctx, q, searchPathQuery, prefix)
	if err == nil {
		err = json.Unmarshal([]byte(text), &path)
	}
	return path, err
}

// reachable returns the schemas on the path that hold a table, in order.
func (p searchPath) reachable(table string) []string {
	return slices.DeleteFunc(slices.Clone(p.Schemas), func(schema string) bool { return !slices.Contains(p.Tables[table], schema) })
}

// home returns the schema in which a table is or would be created, or "".
func (p searchPath) home(table string) string {
	if schemas := append(p.reachable(table), p.Schemas...); len(schemas) > 0 {
		return schemas[0]
	}
	return ""
}

// agreedPath returns the path by which the pool as a whole reaches a table. A SET
// may be the pool's own, made as each connection opens, or left behind by one
// tenant's request. Only other connections can tell which.
func agreedPath(ctx context.Context, db database.DB, prefix, table string) (searchPath, error) {
	first, err := readSearchPath(ctx, db, prefix)
	onlyCopy := len(first.Tables[table]) == 1 && len(first.reachable(table)) == 1
	if err != nil || !first.Set || onlyCopy {
		return first, err
	}
	paths := append(samplePaths(ctx, db, prefix), first)
	finders := slices.DeleteFunc(slices.Clone(paths), func(p searchPath) bool { return len(p.reachable(table)) == 0 })
	if len(finders) > 0 {
		paths = finders
	}
	for _, other := range paths {
		if a, b := paths[0].home(table), other.home(table); a != b {
			return first, fmt.Errorf(`the pool's connections differ in their search_path, which leads to schema %q or %q: name the table as "schema.table"`, a, b)
		}
	}
	return paths[0], nil
}

// samplePaths holds each connection in a transaction, so that the next is another.
// Those that answer in time are the sample.
func samplePaths(ctx context.Context, db database.DB, prefix string) (paths []searchPath) {
	for range sampledConnections {
		// The timeout must not outlast the wait: a driver may close the connection of a
		// transaction whose context ends, and the session's settings would go with it.
		held, cancel := context.WithCancel(ctx)
		defer cancel()
		timeout := time.AfterFunc(sampleTimeout, cancel)
		tx, err := db.Begin(held)
		timeout.Stop()
		if err != nil {
			break
		}
		defer tx.Rollback(ctx)
		if path, err := readSearchPath(ctx, tx, prefix); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}
