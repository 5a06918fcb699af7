package feed_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/outbox/feed/pgxfeed"
)

const (
	eventColumns = "(position bigserial, stream text, seq integer)"
	foreignData  = "CREATE EXTENSION file_fdw; CREATE SERVER far FOREIGN DATA WRAPPER file_fdw;"
	viewOfBase   = "CREATE VIEW events AS SELECT * FROM base; ALTER VIEW events ALTER position SET DEFAULT nextval('base_position_seq')"
)

func wantRefusal(t *testing.T, db *dbtest.DB, words string) {
	t.Helper()
	_, err := open(t, db).fromTable(eventsTable)
	if words == "" && err != nil || !strings.Contains(fmt.Sprint(err), words) {
		t.Errorf("FromTable gave %v, want %q", err, words)
	}
}

func TestATableWhosePositionsComeFromElsewhereIsRefused(t *testing.T) {
	t.Parallel()
	db := dbtest.New(t, dbtest.Pq)
	for name, c := range map[string]struct{ setup, want string }{
		"foreign table": {foreignData + "CREATE FOREIGN TABLE events " + eventColumns + " SERVER far OPTIONS (filename '/dev/null')", "foreign table"},
		"foreign partition": {foreignData + "CREATE TABLE events " + eventColumns + " PARTITION BY RANGE (position);" +
			"CREATE FOREIGN TABLE part PARTITION OF events FOR VALUES FROM (1000) TO (2000) SERVER far OPTIONS (filename '/dev/null')", "foreign table"},
		"child with its own sequence": {"CREATE TABLE events " + eventColumns + "; CREATE TABLE child (position bigserial) INHERITS (events)", "child_position_seq"},
		"parent with its own sequence": {"CREATE TABLE events " + eventColumns + "; CREATE TABLE parent " + eventColumns + " PARTITION BY RANGE (position);" +
			"ALTER TABLE parent ATTACH PARTITION events DEFAULT", "parent_position_seq"},
		"view with another sequence": {"CREATE TABLE base " + eventColumns + "; CREATE SEQUENCE s;" + strings.Replace(viewOfBase, "base_position_seq", "s", 1), "base_position_seq"},
		"positions by hand":          {"CREATE TABLE events " + eventColumns + "; INSERT INTO events VALUES (7, 'a', 1)", "has not given out"},

		"import, then a restart":  {"CREATE TABLE events " + eventColumns + "; INSERT INTO events VALUES (7, 'a', 1); ALTER SEQUENCE events_position_seq RESTART 8", ""},
		"view with the sequence":  {"CREATE TABLE base " + eventColumns + ";" + viewOfBase, ""},
		"child with the sequence": {"CREATE TABLE events " + eventColumns + "; CREATE TABLE child () INHERITS (events)", ""},
		"partitioned identity": {"CREATE TABLE events (position bigint GENERATED ALWAYS AS IDENTITY, stream text, seq integer) PARTITION BY RANGE (position);" +
			"CREATE TABLE part PARTITION OF events DEFAULT; INSERT INTO events (seq) VALUES (1)", ""},
		"multiple of the sequence": {"CREATE SEQUENCE s; CREATE TABLE events (position bigint DEFAULT nextval('s') * 10, stream text, seq integer); INSERT INTO events (seq) VALUES (1)", ""},
	} {
		t.Run(name, func(t *testing.T) {
			db.Exec(t, "DROP SCHEMA public CASCADE; CREATE SCHEMA public", c.setup)
			wantRefusal(t, db, c.want)
		})
	}
}

func TestALogicalReplicaIsRefused(t *testing.T) {
	t.Parallel()
	server := servers.Postgres(t, &servers.Options{Config: []string{"wal_level = logical"}})
	origin := dbtest.Open(t, dbtest.Pgx, server.URL)
	origin.Exec(t, "CREATE TABLE events "+eventColumns, "CREATE TABLE base "+eventColumns,
		"CREATE PUBLICATION events FOR TABLE events", "CREATE PUBLICATION base FOR TABLE base")
	subscribe := func(t *testing.T, db *dbtest.DB, table, with string) {
		db.Exec(t, fmt.Sprintf("CREATE SUBSCRIPTION copy CONNECTION '%s' PUBLICATION %s WITH (copy_data = false%s)", server.URL, table, with))
		t.Cleanup(func() {
			for _, statement := range []string{"ALTER SUBSCRIPTION copy DISABLE", "ALTER SUBSCRIPTION copy SET (slot_name = NONE)", "DROP SUBSCRIPTION copy"} {
				_, err := db.Admin.Exec(statement)
				must(t, err)
			}
		})
	}
	origin.Exec(t, "CREATE DATABASE replica")
	db := dbtest.Open(t, dbtest.Pgx, strings.Replace(server.URL, "/postgres?", "/replica?", 1))

	const parted = " PARTITION BY RANGE (position);"
	for name, c := range map[string]struct{ setup, replicated string }{
		"the table":   {"CREATE TABLE events " + eventColumns, "events"},
		"a partition": {"CREATE TABLE events " + eventColumns + parted + "CREATE TABLE base PARTITION OF events DEFAULT", "base"},
		"its parent":  {"CREATE TABLE base " + eventColumns + parted + "CREATE TABLE events PARTITION OF base DEFAULT", "base"},
		"a view":      {"CREATE TABLE base " + eventColumns + ";" + viewOfBase, "base"},
	} {
		t.Run(name, func(t *testing.T) {
			db.Exec(t, "DROP SCHEMA public CASCADE; CREATE SCHEMA public", c.setup)
			subscribe(t, db, c.replicated, ", enabled = false, create_slot = false")
			wantRefusal(t, db, "logical replica")
		})
	}

	t.Run("when it becomes one under a running feed", func(t *testing.T) {
		// With its sequence set ahead, only the subscription gives the replica away.
		db.Exec(t, "DROP SCHEMA public CASCADE; CREATE SCHEMA public", "CREATE TABLE events "+eventColumns, "SELECT setval('events_position_seq', 1000)")
		var b broker
		f := open(t, db).publisher(&b, publishAll, nil)
		dbtest.Background(t, f.Run)
		origin.Exec(t, "SELECT pg_create_logical_replication_slot('copy', 'pgoutput')")
		subscribe(t, db, "events", ", create_slot = false")
		late := begin(t, origin, appendLate)
		sent := fill(t, origin, 0, 3, 1)
		if status := awaitTrouble(t, f, "logical replica"); status.Position != 0 {
			t.Fatalf("the feed passed the late commit: %+v", status)
		}
		must(t, late.Commit())
		catchUp(t, f)
		b.verify(t, append(sent, lateItem))
	})
}

func TestAServerThatComesBackAsAStandbyIsRefused(t *testing.T) {
	t.Parallel()
	server := servers.Postgres(t, nil)
	db := dbtest.Open(t, dbtest.Pgx, server.URL)
	createTables(t, db)
	must(t, begin(t, db, appendLate).Rollback())
	fill(t, db, 0, 1, 1)
	s := open(t, db)
	source, err := s.fromTable(eventsTable)
	must(t, err)
	db.Exec(t, `DO $$ BEGIN EXECUTE format('COPY (SELECT) TO %L', current_setting('data_directory') || '/standby.signal'); END $$`)
	server.Stop()
	must(t, server.Start(t.Context()))
	db.Pool.Reset()
	_, opening := s.fromTable(eventsTable)
	_, reading := source.Read(t.Context(), 0, 10)
	if !strings.Contains(fmt.Sprint(opening), "standby") || !strings.Contains(fmt.Sprint(reading), "standby") {
		t.Errorf("FromTable gave %v, and a read at a gap %v", opening, reading)
	}
}

// idleWatch is a source that calls idle after each read that finds nothing.
type idleWatch struct {
	feed.Source[item]
	idle func()
}

func (w idleWatch) Read(ctx context.Context, after int64, limit int) ([]event, error) {
	found, err := w.Source.Read(ctx, after, limit)
	if err == nil && len(found) == 0 {
		w.idle()
	}
	return found, err
}

func TestALongPollIntervalHoldsAndHidesNoWait(t *testing.T) {
	t.Parallel()
	each(t, []dbtest.Driver{dbtest.Pgx}, func(t *testing.T, db *dbtest.DB, s store) {
		awaitHeartbeats := func(n int) {
			for range n {
				before := db.Int(t, "SELECT coalesce(max(alive_until), 0) FROM lanebus_feed_runners")
				db.Await(t, 1, fmt.Sprint("SELECT count(*) FROM lanebus_feed_runners WHERE alive_until > ", before))
			}
		}
		checkpoints, err := pgxfeed.New(t.Context(), db.Pool, &pgxfeed.Options{Logger: quiet})
		must(t, err)
		table, err := s.fromTable(eventsTable)
		must(t, err)
		idle := make(chan struct{})
		var source feed.Source[item] = idleWatch{table, sync.OnceFunc(func() { close(idle) })}
		f, err := feed.NewPublisher(checkpoints, "public", source, &broker{}, publishAll, &feed.Options{PollInterval: time.Hour, Lease: 500 * time.Millisecond})
		must(t, err)
		fill(t, db, 0, 1, 1)
		dbtest.Background(t, f.Run)
		db.Await(t, 1, "SELECT coalesce(max(position), 0) FROM lanebus_feed")
		dbtest.Receive(t, idle) // or the read that follows the first event could find the next
		fill(t, db, 1, 2, 1)
		begin(t, db, appendLate)
		fill(t, db, 2, 3, 1)
		awaitHeartbeats(8)
		if status, err := f.Status(t.Context()); err != nil || status.Position != 1 || status.Segments[0].Trouble != "" {
			t.Fatalf("with no wake-up the status is %+v, %v", status, err)
		}
		f.Wake()
		awaitTrouble(t, anyFeed{feedMethods: f}, "held back the events after position 2")
	})
}
