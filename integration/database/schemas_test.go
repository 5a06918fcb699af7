package database_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/sqlinbox"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/outbox/feed/sqlfeed"
	"github.com/lanebus/lanebus/outbox/pgxoutbox"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
	"github.com/lanebus/lanebus/transports"
)

func withSearchPath(t *testing.T, db *dbtest.DB, path string) *dbtest.DB {
	address, err := url.Parse(db.URL)
	dbtest.Must(t, err)
	address.RawQuery += "&search_path=" + strings.ReplaceAll(url.QueryEscape(path), "+", "%20")
	return dbtest.Open(t, db.Driver, address.String())
}

// openOutbox returns an outbox, and what publishes and schedules in it after a statement.
func openOutbox(t *testing.T, db *dbtest.DB) (*outbox.Outbox, func(before string)) {
	t.Helper()
	ctx, m := t.Context(), transports.Message{Topic: "t", Key: "k", ID: "id"}
	write := func(tx dbtest.Tx, to *outbox.Tx, before string) error {
		err := errors.Join(dbtest.Exec(ctx, tx, before), to.Publish(ctx, m), to.After(time.Hour).Publish(ctx, m))
		if n, cancelErr := to.Cancel(ctx, m.ID); n != 1 {
			return errors.Join(err, cancelErr, fmt.Errorf("%d messages were cancelled", n))
		}
		return err
	}
	if db.Driver == dbtest.Pgx {
		box, err := pgxoutbox.New(ctx, db.Pool, nil)
		dbtest.Must(t, err)
		return box.Outbox, func(before string) {
			dbtest.Must(t, pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error { return write(tx, box.Tx(tx), before) }))
		}
	}
	box, err := sqloutbox.New(ctx, db.SQL, nil)
	dbtest.Must(t, err)
	return box.Outbox, func(before string) {
		tx, err := db.SQL.BeginTx(ctx, nil)
		dbtest.Must(t, err)
		dbtest.Must(t, errors.Join(write(tx, box.Tx(tx), before), tx.Commit()))
	}
}

func createOutboxIn(t *testing.T, db *dbtest.DB, schema string) {
	script, err := pgxoutbox.Schema(&outbox.Options{Table: schema + ".lanebus_outbox"})
	dbtest.Must(t, err)
	db.Exec(t, "CREATE SCHEMA IF NOT EXISTS "+schema, script)
}

const countOutboxes = "SELECT count(*) FROM pg_class WHERE relname = 'lanebus_outbox'"

func TestAnOutboxStaysInItsSchemaWhateverATransactionSets(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, db *dbtest.DB) {
		db.Exec(t, "CREATE SCHEMA tenant")
		createOutboxIn(t, db, "other")
		box, publish := openOutbox(t, db)
		publish("SET LOCAL search_path = tenant")
		publish("SET LOCAL search_path = other, public")
		publish("CREATE TEMP TABLE lanebus_outbox (LIKE public.lanebus_outbox INCLUDING ALL) ON COMMIT DROP")
		publish("SET search_path = other") // it stays on the connection
		db.Want(t, 4, "SELECT count(*) FROM public.lanebus_outbox")
		dbtest.Background(t, func(ctx context.Context) error {
			return box.Relay(ctx, bus.PublisherFunc(func(context.Context, ...transports.Message) error { return nil }))
		})
		db.Await(t, 0, "SELECT count(*) FROM public.lanebus_outbox")
		db.Want(t, 0, "SELECT count(*) FROM other.lanebus_outbox_relays")
	}
	dbtest.Each(t, dbtest.Postgres, test)
	t.Run("pgbouncer", func(t *testing.T) {
		test(t, dbtest.Open(t, dbtest.Pgx, servers.PgBouncer(t, dbtest.New(t, dbtest.Pgx).URL, nil).URL))
	})
}

func TestNewFindsTheTablesThatTheSearchPathLeadsTo(t *testing.T) {
	t.Parallel()
	const odd = `"Ten""ant's {now}.$1"`
	for name, c := range map[string]struct{ existing, setup, path, want string }{
		"in a later schema":     {"public", "CREATE SCHEMA tenant", "tenant,public", "public"},
		"behind the role's":     {"public", "CREATE SCHEMA AUTHORIZATION CURRENT_USER", `"$user",public`, "public"},
		"spread over schemas":   {"public", "CREATE SCHEMA moved; ALTER TABLE lanebus_outbox SET SCHEMA moved", "public,moved", "moved"},
		"new, in an odd schema": {"", "CREATE SCHEMA " + odd, "missing," + odd + ",public", odd},
		"new, not temporary":    {"", "SELECT 1", "pg_temp,public", "public"},
	} {
		t.Run(name, func(t *testing.T) {
			db := dbtest.New(t, dbtest.Pgx)
			if c.existing != "" {
				createOutboxIn(t, db, c.existing)
			}
			db.Exec(t, c.setup)
			_, publish := openOutbox(t, withSearchPath(t, db, c.path))
			publish("SET LOCAL search_path = ''")
			db.Want(t, 1, "SELECT count(*) FROM "+c.want+".lanebus_outbox")
			db.Want(t, 1, countOutboxes)
		})
	}
}

func TestASearchPathLeftOnOneConnectionChoosesNoSchema(t *testing.T) {
	t.Parallel()
	db := dbtest.New(t, dbtest.Stdlib)
	db.Exec(t, "CREATE SCHEMA tenant")
	leaky := func() *dbtest.DB {
		pool := dbtest.Open(t, db.Driver, db.URL)
		_, err := pool.SQL.ExecContext(t.Context(), "SET search_path = tenant")
		dbtest.Must(t, err)
		return pool
	}
	if _, err := sqloutbox.New(t.Context(), leaky().SQL, nil); !strings.Contains(fmt.Sprint(err), "search_path") {
		t.Fatalf("with no tables to go by, New gave %v", err)
	}
	createOutboxIn(t, db, "public")
	_, publish := openOutbox(t, leaky())
	publish("SELECT 1")
	db.Want(t, 1, "SELECT count(*) FROM public.lanebus_outbox")
	db.Want(t, 1, countOutboxes)

	if _, err := sqloutbox.New(t.Context(), withSearchPath(t, db, "tenant").SQL, &outbox.Options{SkipMigration: true}); !errors.Is(err, outbox.ErrNoSchema) ||
		!strings.Contains(err.Error(), "public") {
		t.Errorf("looking in the wrong schema gave %v, want an error that names the right one", err)
	}

	deliberate := leaky()
	deliberate.SQL.SetMaxOpenConns(1)
	_, publish = openOutbox(t, deliberate)
	publish("SELECT 1")
	db.Want(t, 1, "SELECT count(*) FROM tenant.lanebus_outbox")
}

func TestTheInboxAndTheFeedStayInTheirSchema(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, []dbtest.Driver{dbtest.Stdlib, dbtest.Pq}, func(t *testing.T, db *dbtest.DB) {
		ctx := t.Context()
		db.Exec(t, "CREATE TABLE events (position serial PRIMARY KEY, n integer); INSERT INTO events (n) VALUES (1), (2)",
			"CREATE SCHEMA tenant; CREATE TABLE tenant.events (LIKE events INCLUDING ALL); CREATE TABLE tenant.applied (n integer)")
		db.SQL.SetMaxOpenConns(1)
		inbox, err := sqlinbox.New(ctx, db.SQL, nil)
		dbtest.Must(t, err)
		store, err := sqlfeed.New(ctx, db.SQL, &sqlfeed.Options{Logger: slog.New(slog.DiscardHandler)})
		dbtest.Must(t, err)
		source, err := feed.FromTable(ctx, store, feed.Table[int]{
			Name: "events", Position: "position", Columns: []string{"n"},
			Scan: func(row feed.Row) (e feed.Event[int], err error) {
				err = row.Scan(&e.Data)
				return e, err
			},
		})
		dbtest.Must(t, err)
		_, err = db.SQL.ExecContext(ctx, "SET search_path = tenant")
		dbtest.Must(t, err)
		apply := func(ctx context.Context, tx *sql.Tx, n int) error {
			return dbtest.Exec(ctx, tx, "INSERT INTO applied VALUES ($1)", n)
		}

		handle := idempotency.Transactional(inbox, func(ctx context.Context, tx *sql.Tx, m handler.Message[int]) error { return apply(ctx, tx, m.Data) }, nil)
		dbtest.Must(t, handle(ctx, handler.Message[int]{Meta: handler.Meta{ID: "id", Topic: "t", Subscription: "s"}, Data: 10}))
		db.Want(t, 1, "SELECT count(*) FROM public.lanebus_inbox")

		view, err := feed.NewProjection(store, "view", source, func(ctx context.Context, tx *sql.Tx, e feed.Event[int]) error { return apply(ctx, tx, e.Data) }, nil)
		dbtest.Must(t, err)
		dbtest.Background(t, view.Run)
		db.Await(t, 13, "SELECT sum(n) FROM tenant.applied")
	})
}
