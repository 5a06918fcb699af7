package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/sqlstore"
)

// open sets no busy timeout, so that every wait for the lock is ours.
func open(t *testing.T, path string) (*sql.DB, sqlstore.DB) {
	t.Helper()
	raw, err := sql.Open("sqlite", path)
	must(t, err)
	t.Cleanup(func() { raw.Close() })
	return raw, sqlstore.DB{DB: database.FromSQL(raw, Dialect{}), Dialect: Dialect{}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func history(versions int) sqlstore.History {
	return func(sqlstore.Table) [][]string {
		return [][]string{
			{"CREATE TABLE things (n integer)", "INSERT INTO things VALUES (1)"},
			{"ALTER TABLE things ADD COLUMN more text"},
		}[:versions]
	}
}

func prepare(t *testing.T, db sqlstore.DB, versions int, checkOnly bool) error {
	_, err := db.Prepare(t.Context(), history(versions), "things", checkOnly, nil)
	return err
}

func TestBeginTakesTheWriteLock(t *testing.T) {
	raw, db := open(t, filepath.Join(t.TempDir(), "db"))
	must(t, prepare(t, db, 1, false))
	tx, err := db.Begin(t.Context())
	must(t, err)
	if _, err := raw.Exec("DELETE FROM things"); !db.Dialect.IsConflict(err) {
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
	if err := prepare(t, db, 1, true); !errors.Is(err, sqlstore.ErrNoSchema) {
		t.Fatalf("checking an empty database gave %v", err)
	}
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			if err := prepare(t, db, 1+i%2, false); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	must(t, prepare(t, db, 1, true))
	if n, err := database.Value[int64](t.Context(), db, "SELECT count(*) FROM things WHERE more IS NULL"); n != 1 {
		t.Fatalf("version 1 ran %d times: %v", n, err)
	}
}

func TestALockDoesNotHideANewTableOrColumn(t *testing.T) {
	for statement, from := range map[string]int{
		"SELECT n FROM things":                    0,
		"SELECT more FROM things":                 1,
		"INSERT INTO things (more) VALUES (NULL)": 1,
	} {
		path := filepath.Join(t.TempDir(), "db")
		raw, db := open(t, path)
		raw.SetMaxOpenConns(1)
		other, migrator := open(t, path)
		other.SetMaxOpenConns(1)
		run := func(ctx context.Context) error {
			if strings.HasPrefix(statement, "SELECT") {
				return db.Query(ctx, func(database.Row) error { return nil }, statement)
			}
			_, err := db.Exec(ctx, statement)
			return err
		}
		must(t, prepare(t, migrator, from, false))
		if err := run(t.Context()); err == nil || db.Dialect.IsConflict(err) {
			t.Fatalf("%s: before the migration it gave %v, want a missing name", statement, err)
		}
		must(t, prepare(t, migrator, from+1, false))
		_, err := other.Exec("BEGIN EXCLUSIVE")
		must(t, err)
		brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		err = run(brief)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: behind a lock it gave %v, want a wait", statement, err)
		}
		_, err = other.Exec("ROLLBACK")
		must(t, err)
		must(t, run(t.Context()))
	}
}

func TestAReaderThatMissesATableSeesNoRowTwice(t *testing.T) {
	_, db := open(t, filepath.Join(t.TempDir(), "db"))
	missing, rows := errors.New("no such table: prices"), 0
	err := db.Query(t.Context(), func(database.Row) error {
		rows++
		return missing
	}, "SELECT 1")
	if rows != 1 || !errors.Is(err, missing) {
		t.Fatalf("the reader ran %d times, and the query gave %v", rows, err)
	}
}

func TestExportedSQLSatisfiesTheCheck(t *testing.T) {
	raw, db := open(t, filepath.Join(t.TempDir(), "db"))
	script, err := sqlstore.Script(db.Dialect, history(1), "things")
	must(t, err)
	_, err = raw.Exec(script)
	must(t, err)
	must(t, prepare(t, db, 1, true))
	if err := prepare(t, db, 2, true); !errors.Is(err, sqlstore.ErrNoSchema) {
		t.Fatalf("checking an old schema gave %v", err)
	}
}

func TestParametersGoByNumberAndListsStayText(t *testing.T) {
	_, db := open(t, filepath.Join(t.TempDir(), "db"))
	odd := `a"),\'$1`
	got, err := database.Values[string](t.Context(), db,
		"SELECT $3 WHERE "+inTexts("$3", "$2")+" AND "+inInts("7", "$1"), ints([]int64{1, 7}), texts([]string{"x", odd}), odd)
	if !slices.Equal(got, []string{odd}) {
		t.Fatalf("got %q, %v", got, err)
	}
}
