package database_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/internal/database"
)

// open sets no busy timeout, so that every wait for the lock is ours.
func open(t *testing.T, path string) (*sql.DB, database.DB) {
	t.Helper()
	raw, err := sql.Open("sqlite", path)
	must(t, err)
	t.Cleanup(func() { raw.Close() })
	db, err := database.FromSQL(t.Context(), raw)
	must(t, err)
	return raw, db
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func schema(versions int) database.Schema {
	table, _ := database.ParseTable(database.SQLite, "things")
	return database.Schema{Dialect: database.SQLite, Table: table, Versions: [][]string{
		{"CREATE TABLE things (n integer)", "INSERT INTO things VALUES (1)"},
		{"ALTER TABLE things ADD COLUMN more text"},
	}[:versions]}
}

func TestBeginTakesTheWriteLock(t *testing.T) {
	raw, db := open(t, filepath.Join(t.TempDir(), "db"))
	must(t, schema(1).Migrate(t.Context(), db))
	tx, err := db.Begin(t.Context())
	must(t, err)
	if _, err := raw.Exec("DELETE FROM things"); !database.IsConflict(err) || !database.IsDown(err) {
		t.Fatalf("a write beside a fresh transaction gave %v, want a lock error", err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		if _, err := db.Exec(t.Context(), "DELETE FROM things"); err != nil {
			t.Errorf("our own write did not wait: %v", err)
		}
	})
	tx.Rollback(t.Context())
	wg.Wait()
}

func TestManyMigrateAtOnceAndOldProgramsGoOn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	_, db := open(t, path)
	if err := schema(1).Prepare(t.Context(), db, true); !errors.Is(err, database.ErrNoSchema) {
		t.Fatalf("checking an empty database gave %v", err)
	}
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			if err := schema(1+i%2).Migrate(t.Context(), db); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	must(t, schema(1).Check(t.Context(), db))
	if n, err := database.Value[int64](t.Context(), db, "SELECT count(*) FROM things WHERE more IS NULL"); n != 1 {
		t.Fatalf("version 1 ran %d times: %v", n, err)
	}
}

func TestExportedSQLSatisfiesTheCheck(t *testing.T) {
	raw, db := open(t, filepath.Join(t.TempDir(), "db"))
	_, err := raw.Exec(schema(1).SQL())
	must(t, err)
	must(t, schema(1).Check(t.Context(), db))
	if err := schema(2).Check(t.Context(), db); !errors.Is(err, database.ErrNoSchema) {
		t.Fatalf("checking an old schema gave %v", err)
	}
}

func TestParametersGoByNumberAndListsStayText(t *testing.T) {
	_, db := open(t, filepath.Join(t.TempDir(), "db"))
	d, odd := db.Dialect(), `a"),\'$1`
	got, err := database.Values[string](t.Context(), db,
		"SELECT $3 WHERE "+d.InTexts("$3", "$2")+" AND "+d.InInts("7", "$1"), d.Ints([]int64{1, 7}), d.Texts([]string{"x", odd}), odd)
	if !slices.Equal(got, []string{odd}) {
		t.Fatalf("got %q, %v", got, err)
	}
}

type stateError string

func (e stateError) Error() string    { return string(e) }
func (e stateError) SQLState() string { return string(e) }

func TestIsDown(t *testing.T) {
	for err, want := range map[error]bool{
		stateError("57P01"): true, stateError("08006"): true, stateError("53300"): true,
		io.ErrUnexpectedEOF: true, &net.OpError{Err: errors.New("refused")}: true,
		stateError("23505"): false, stateError("57014"): false, stateError("40001"): false,
		context.DeadlineExceeded: false, context.Canceled: false, sql.ErrNoRows: false,
	} {
		if got := database.IsDown(fmt.Errorf("wrapped: %w", err)); got != want {
			t.Errorf("IsDown(%v) = %v", err, got)
		}
	}
}

func FuzzParseTable(f *testing.F) {
	for _, seed := range []string{"outbox", "a.b", "a.b.c", `x"; DROP TABLE y; --`, "", "Outbox", "a\n", strings.Repeat("a", 41)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		table, err := database.ParseTable(database.Postgres, name)
		if err != nil {
			return
		}
		if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_.") != "" || len(table.Name()) > 40 ||
			strings.ReplaceAll(table.String(), `"`, "") != name {
			t.Fatalf("%q was accepted as %s", name, table)
		}
	})
}
