package database

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"strings"
)

// ErrNoSchema says that tables are missing, or older than this program needs.
var ErrNoSchema = errors.New("the tables are missing or out of date")

// Schema is a family of tables and its history. The versions applied are kept
// in a table of their own, named after Table with "_version".
type Schema struct {
	Dialect Dialect
	Table   Table

	// Versions holds the statements that lead to version 1, 2 and so on. A
	// released version never changes. A later one only adds what older programs
	// can ignore, since they go on running. Write IF NOT EXISTS, so that
	// [Schema.SQL] can be run twice.
	Versions [][]string
}

const versionSuffix = "_version"

func (s Schema) versionTable() Table { return s.Table.With(versionSuffix) }

func (s Schema) createVersionTable() string {
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (version integer PRIMARY KEY)", s.versionTable())
}

// after returns the statements that lead from a version to the newest.
func (s Schema) after(version int) []string {
	var statements []string
	for ; version < len(s.Versions); version++ {
		statements = append(statements, s.Versions[version]...)
		statements = append(statements,
			fmt.Sprintf("INSERT INTO %s (version) VALUES (%d) ON CONFLICT DO NOTHING", s.versionTable(), version+1))
	}
	return statements
}

// SQL returns what [Schema.Migrate] would run in an empty database, as a script.
func (s Schema) SQL() string {
	return strings.Join(append([]string{s.createVersionTable()}, s.after(0)...), ";\n\n") + ";\n"
}

// Prepare migrates, or only checks if the user runs the SQL.
func (s Schema) Prepare(ctx context.Context, db DB, userMigrates bool) error {
	if userMigrates {
		return s.Check(ctx, db)
	}
	return s.Migrate(ctx, db)
}

// Check returns an error that wraps [ErrNoSchema] unless the tables are at the
// newest version or a later one. It changes nothing.
func (s Schema) Check(ctx context.Context, q Querier) error {
	exists, err := Value[bool](ctx, q, s.Dialect.Pick(
		"SELECT to_regclass($1::text) IS NOT NULL",
		`SELECT count(*) > 0 FROM sqlite_master WHERE '"' || name || '"' = $1`), s.versionTable().String())
	if err != nil {
		return fmt.Errorf("look for table %s: %w", s.Table, err)
	}
	if !exists {
		return fmt.Errorf("%w: this database has no %s%s", ErrNoSchema, s.versionTable(), s.elsewhere(ctx, q))
	}
	version, err := s.version(ctx, q)
	if err == nil && version < len(s.Versions) {
		return fmt.Errorf("%w: %s is at version %d, want %d", ErrNoSchema, s.Table, version, len(s.Versions))
	}
	return err
}

// elsewhere names, for an error, the other schemas that have the tables.
func (s Schema) elsewhere(ctx context.Context, q Querier) string {
	if s.Dialect != Postgres {
		return ""
	}
	name := s.versionTable().Name()
	path, err := readSearchPath(ctx, q, name)
	if err != nil || len(path.Tables[name]) == 0 {
		return ""
	}
	return fmt.Sprintf(`; these schemas have one, to be named as "schema.%s": %.200q`, s.Table.Name(), strings.Join(path.Tables[name], ", "))
}

func (s Schema) version(ctx context.Context, q Querier) (int, error) {
	version, err := Value[int64](ctx, q, "SELECT coalesce(max(version), 0) FROM "+s.versionTable().String())
	if err != nil {
		return 0, fmt.Errorf("read the version of table %s: %w", s.Table, err)
	}
	return int(version), nil
}

// Migrate brings the tables to the newest version, in one transaction. Many
// processes may call it at once. If there is nothing to do it takes no lock and
// needs no right to create tables.
func (s Schema) Migrate(ctx context.Context, db DB) error {
	if err := s.Check(ctx, db); !errors.Is(err, ErrNoSchema) {
		return err
	}
	_, err := Persist(ctx, func() (struct{}, error) {
		return struct{}{}, InTx(ctx, db, func(tx Tx) error { return s.migrate(ctx, tx) })
	})
	if err != nil {
		return fmt.Errorf("create or migrate table %s: %w", s.Table, err)
	}
	return nil
}

func (s Schema) migrate(ctx context.Context, tx Tx) error {
	if s.Dialect == Postgres {
		// The lock ends with the transaction, so it is safe behind a pooler. Its key
		// has no schema in it, because processes of every release must take the same one.
		key := fnv.New64a()
		_, _ = key.Write([]byte("lanebus " + s.Table.Name())) // a hash never fails
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1::bigint)", int64(key.Sum64())); err != nil {
			return err
		}
	}
	if _, err := tx.Exec(ctx, s.createVersionTable()); err != nil {
		return err
	}
	version, err := s.version(ctx, tx)
	if err != nil {
		return err
	}
	for _, statement := range s.after(version) {
		if _, err := tx.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
