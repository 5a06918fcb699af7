package feed_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/outbox/feed/pgxfeed"
)

func begin(t *testing.T, db *dbtest.DB, statement string) *sql.Tx {
	t.Helper()
	tx, err := db.Admin.BeginTx(context.Background(), nil)
	must(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	must(t, dbtest.Exec(t.Context(), tx, statement))
	return tx
}

const appendLate = "INSERT INTO events (stream, seq) VALUES ('late', 1)"

var (
	lateItem = item{Key: "late", Seq: 1}

	// impatient reports a wait for the source soon.
	impatient = &feed.Options{Lease: 300 * time.Millisecond, PollInterval: 10 * time.Millisecond}
)

func TestLateCommitIsWaitedForAndARollbackIsPassed(t *testing.T) {
	t.Parallel()
	each(t, dbtest.Postgres, func(t *testing.T, db *dbtest.DB, s store) {
		var b broker
		f := s.publisher(&b, publishAll, impatient)
		sent := fill(t, db, 0, 2, 2)
		late, doomed := begin(t, db, appendLate), begin(t, db, "INSERT INTO events (stream, seq) VALUES ('doomed', 1)")
		sent = append(sent, fill(t, db, 2, 5, 2)...)
		dbtest.Background(t, f.Run)

		if status := awaitTrouble(t, f, "held back the events after position 2"); status.Position != 2 || status.Head != 7 || status.Lag != 5 {
			t.Errorf("the status is %+v", status)
		}
		must(t, late.Commit())
		awaitTrouble(t, f, "held back the events after position 3")
		must(t, doomed.Rollback())
		catchUp(t, f)
		b.verify(t, append(sent, lateItem))
		// Any pause as long as the short lease shows in Health until it is over.
		testenv.Eventually(t, "health", func() error { return f.Health(t.Context()) })
	})
}

func TestPositionDrawnLongBeforeItsInsertIsWaitedFor(t *testing.T) {
	t.Parallel()
	db := dbtest.New(t, dbtest.Pgx)
	db.Exec(t, "CREATE SEQUENCE positions", // the column does not own it
		"CREATE TABLE events (position integer PRIMARY KEY DEFAULT nextval('positions'), stream text, seq integer) PARTITION BY HASH (position)",
		"CREATE TABLE part PARTITION OF events FOR VALUES WITH (MODULUS 1, REMAINDER 0)")
	late := begin(t, db, "SAVEPOINT s; SELECT nextval('positions'); ROLLBACK TO s")
	sent := fill(t, db, 0, 3, 1)
	var b broker
	f := open(t, db).publisher(&b, publishAll, impatient)
	dbtest.Background(t, f.Run)
	awaitTrouble(t, f, "held back")
	must(t, errors.Join(dbtest.Exec(t.Context(), late, "INSERT INTO part VALUES (currval('positions'), 'late', 1)"), late.Commit()))
	catchUp(t, f)
	b.verify(t, append(sent, lateItem))
}

func TestTransactionsThatAppendNothingDelayNothing(t *testing.T) {
	t.Parallel()
	each(t, []dbtest.Driver{dbtest.Pgx}, func(t *testing.T, db *dbtest.DB, s store) {
		sent := fill(t, db, 0, 3, 2)
		begin(t, db, "INSERT INTO applied (stream, seq) VALUES ('unrelated', 1)")
		begin(t, db, "UPDATE events SET seq = seq WHERE position = 1")
		must(t, begin(t, db, appendLate).Rollback())
		sent = append(sent, fill(t, db, 3, 6, 2)...)
		var b broker
		f := s.publisher(&b, publishAll, nil)
		dbtest.Background(t, f.Run)
		catchUp(t, f)
		b.verify(t, sent)
	})
}

// logWatch is a log that calls seen for each line with the words.
type logWatch struct {
	words string
	seen  func()
}

func (w logWatch) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.words) {
		w.seen()
	}
	return len(line), nil
}

func TestGapIsPassedThoughSomeAppenderIsAlwaysOpen(t *testing.T) {
	t.Parallel()
	each(t, []dbtest.Driver{dbtest.Pgx}, func(t *testing.T, db *dbtest.DB, _ store) {
		waiting := make(chan struct{})
		watch := logWatch{"waiting for open transactions", sync.OnceFunc(func() { close(waiting) })}
		s, err := pgxfeed.New(t.Context(), db.Pool, &pgxfeed.Options{Logger: slog.New(slog.NewTextHandler(watch, nil))})
		must(t, err)
		must(t, begin(t, db, appendLate).Rollback())
		sent := fill(t, db, 0, 3, 2)
		first := begin(t, db, appendLate)
		var b broker
		f := erase(t, s).publisher(&b, publishAll, impatient)
		dbtest.Background(t, f.Run)
		awaitTrouble(t, f, "held back")
		// A slow read is "held back" too. The warning shows that the source has chosen whom to wait for.
		dbtest.Receive(t, waiting)
		begin(t, db, appendLate)
		must(t, first.Rollback())
		catchUp(t, f)
		b.verify(t, sent)
	})
}

// write has eight writers commit and roll back in any order, and returns what they committed.
func write(t *testing.T, db *dbtest.DB) (sent []item) {
	var (
		writers sync.WaitGroup
		mu      sync.Mutex
	)
	for writer := range 8 {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(writer)))
			for seq := range 60 {
				m := item{Key: fmt.Sprint("w", writer), Seq: seq}
				tx, err := db.Admin.BeginTx(t.Context(), nil)
				if err != nil {
					t.Error(err)
					return
				}
				err = dbtest.Exec(t.Context(), tx, appendEvent, m.Key, m.Seq)
				if db.Driver != dbtest.SQLite {
					time.Sleep(time.Duration(random.IntN(12)) * time.Millisecond) // lets others overtake
				}
				end := tx.Rollback
				if random.IntN(5) > 0 {
					end = tx.Commit
					mu.Lock()
					sent = append(sent, m)
					mu.Unlock()
				}
				if err := errors.Join(err, end()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	return sent
}

func TestFeedsRunTwiceMissNothingThatCommitsOutOfOrder(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, db *dbtest.DB, s store) {
		var (
			b     broker
			feeds []anyFeed
		)
		for range 2 {
			feeds = append(feeds, s.publisher(&b, publishAll, &feed.Options{BatchSize: 7, PollInterval: time.Millisecond}),
				s.projection(record, &feed.Options{Segments: 3, PollInterval: 5 * time.Millisecond}))
		}
		for _, f := range feeds {
			dbtest.Background(t, f.Run)
		}
		sent := write(t, db)
		catchUp(t, feeds[0])
		catchUp(t, feeds[1])
		b.verify(t, sent)
		verifyApplied(t, db, sent)
	}
	each(t, dbtest.Every, test)
	t.Run("sqlite with one connection", func(t *testing.T) {
		db := dbtest.New(t, dbtest.SQLite)
		db.Admin = db.SQL
		db.SQL.SetMaxOpenConns(1)
		createTables(t, db)
		test(t, db, open(t, db))
	})
	t.Run("serializable", func(t *testing.T) {
		db := dbtest.New(t, dbtest.Pgx)
		db.Serializable(t)
		createTables(t, db)
		test(t, db, open(t, db))
	})
	t.Run("pgbouncer", func(t *testing.T) {
		db := dbtest.New(t, dbtest.Pgx)
		createTables(t, db)
		test(t, db, open(t, dbtest.Open(t, dbtest.Pgx, servers.PgBouncer(t, db.URL, nil).URL)))
	})
}

func TestFeedGoesOnInAnotherClusterAfterDumpAndRestore(t *testing.T) {
	t.Parallel()
	server := servers.Postgres(t, &servers.Options{Config: []string{"max_prepared_transactions = 2"}})
	old := dbtest.New(t, dbtest.Pgx)
	createTables(t, old)
	var b broker
	sent := fill(t, old, 0, 20, 3)
	before := open(t, old).publisher(&b, publishAll, nil)
	stop := dbtest.Background(t, before.Run)
	catchUp(t, before)
	stop()
	must(t, begin(t, old, appendLate).Rollback())
	sent = append(sent, fill(t, old, 20, 40, 3)...)

	dump, err := servers.PostgresTool(t.Context(), "pg_dump", "--no-owner", "--dbname", old.URL).Output()
	must(t, err)
	restore := servers.PostgresTool(t.Context(), "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--dbname", server.URL)
	restore.Stdin = strings.NewReader(string(dump))
	_, err = servers.Output(restore)
	must(t, err)

	db := dbtest.Open(t, dbtest.Pgx, server.URL)
	after := open(t, db).publisher(&b, publishAll, impatient)
	dbtest.Background(t, after.Run)
	catchUp(t, after)
	b.verify(t, sent)

	t.Run("and waits for a transaction that is prepared meanwhile", func(t *testing.T) {
		late, err := db.Pool.Acquire(t.Context())
		must(t, err)
		defer late.Release()
		_, err = late.Exec(t.Context(), "BEGIN; "+appendLate)
		must(t, err)
		sent = append(sent, fill(t, db, 40, 45, 3)...)
		awaitTrouble(t, after, "held back")
		_, err = late.Exec(t.Context(), "PREPARE TRANSACTION 'late'")
		must(t, err)
		brief, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		if after.CatchUp(brief) == nil {
			t.Error("the feed passed a prepared transaction")
		}
		db.Exec(t, "COMMIT PREPARED 'late'")
		catchUp(t, after)
		b.verify(t, append(sent, lateItem))
	})
}

func TestTableThatCouldLoseEventsIsRefused(t *testing.T) {
	t.Parallel()
	refusals := map[dbtest.Driver]map[string]string{
		dbtest.Pgx: {
			"position bigint PRIMARY KEY":                               "has no sequence",
			"position bigint GENERATED ALWAYS AS IDENTITY (CACHE 20)":   "CACHE 20",
			"position bigint GENERATED ALWAYS AS IDENTITY (CYCLE)":      "cycles",
			"position bigint GENERATED ALWAYS AS IDENTITY (MINVALUE 0)": "MINVALUE 0",
			"id bigserial": "position",
		},
		dbtest.SQLite: {
			"position bigint PRIMARY KEY":              "INTEGER PRIMARY KEY",
			"id integer PRIMARY KEY, position integer": "INTEGER PRIMARY KEY",
			"id integer PRIMARY KEY":                   "position",
		},
	}
	dbtest.Each(t, pgxAndSQLite, func(t *testing.T, db *dbtest.DB) {
		s := open(t, db)
		for column, want := range refusals[db.Driver] {
			db.Exec(t, "DROP TABLE IF EXISTS events", "CREATE TABLE events ("+column+", stream text, seq integer)")
			if _, err := s.fromTable(eventsTable); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("with %q the error is %v, want %q", column, err, want)
			}
		}
		if _, err := s.fromTable(feed.Table[item]{Name: "events"}); !strings.Contains(fmt.Sprint(err), "required") {
			t.Errorf("with fields missing: %v", err)
		}
	})
}

func TestNamesStayNamesAndABadRowStopsTheSourceAtItsPosition(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, dbtest.WithMySQL, func(t *testing.T, db *dbtest.DB) {
		db.Exec(t, `CREATE TABLE "My ""Events""; --" ("Order" `+db.Pick("serial", "integer", "integer AUTO_INCREMENT")+` PRIMARY KEY, "select" text, seq text)`,
			`INSERT INTO "My ""Events""; --" ("select", seq) VALUES ('a', '1'), ('a', 'two'), ('a', '3')`)
		source, err := open(t, db).fromTable(feed.Table[item]{
			Name: db.Pick("public.", "") + `My "Events"; --`, Position: "Order", Columns: []string{"select", "seq"},
			Scan: func(row feed.Row) (e event, err error) {
				var seq string
				if err = row.Scan(&e.Key, &seq); err == nil {
					_, err = fmt.Sscan(seq, &e.Data.Seq)
				}
				return e, err
			},
		})
		must(t, err)
		if events, err := source.Read(t.Context(), 0, 10); err != nil || len(events) != 1 || events[0].Position != 1 || events[0].Key != "a" {
			t.Errorf("before the bad row: %+v, %v", events, err)
		}
		if events, err := source.Read(t.Context(), 1, 10); len(events) > 0 || !strings.Contains(fmt.Sprint(err), "position 2") {
			t.Errorf("at the bad row: %+v, %v", events, err)
		}
	})
}
