package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/outbox/feed/pgxfeed"
	"github.com/lanebus/lanebus/outbox/pgxoutbox"
	"github.com/lanebus/lanebus/transports"
)

const defaultPool = 4

var (
	jobs       = bus.Topic[[]byte]{Name: "jobs"}
	oneAttempt = bus.Retry{MaxAttempts: 1, Delay: time.Millisecond, MaxDelay: 20 * time.Millisecond}
)

// sendJobs publishes n messages, each with a key of its own.
func sendJobs(t *testing.T, b *bus.Bus, prefix string, n int) {
	for i := range n {
		id := fmt.Sprint(prefix, i)
		must(t, jobs.PublishMessages(t.Context(), b, raw{Meta: handler.Meta{ID: id, Key: id}, Data: []byte(id)}))
	}
}

// wantSettled waits until so many messages have ended, and checks how.
func wantSettled(t *testing.T, b *bus.Bus, handled, dead int) {
	t.Helper()
	var gotHandled, gotDead int
	testenv.Eventually(t, "the messages to end", func() error {
		gotHandled, gotDead = 0, 0
		for _, s := range b.Stats() {
			gotHandled, gotDead = gotHandled+int(s.Handled), gotDead+int(s.DeadLettered)
		}
		if gotHandled+gotDead < handled+dead {
			return fmt.Errorf("%d handled and %d dead", gotHandled, gotDead)
		}
		return nil
	})
	if gotHandled != handled || gotDead != dead {
		t.Fatalf("%d were handled and %d dead-lettered, want %d and %d", gotHandled, gotDead, handled, dead)
	}
}

func alsoQueries(db *dbtest.DB, statement string) txHandler {
	return func(ctx context.Context, tx dbtest.Tx, m raw) error {
		return errors.Join(db.OnPool(ctx, statement), writeEffect(ctx, tx, m))
	}
}

func TestHandlersThatAlsoQueryTheirPoolAllFinish(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, dbtest.WithMySQL, func(t *testing.T, db *dbtest.DB) {
		for _, size := range []int{defaultPool, 2} {
			db, b := db.WithPool(t, size), connect(t, "memory://")
			db.Exec(t, "CREATE TABLE IF NOT EXISTS effects (id text)")
			for _, name := range []string{"billing", "loyalty", "mail"} {
				must(t, jobs.Subscribe(t.Context(), b, name, open(t, db).transactional(alsoQueries(db, "SELECT 1"), nil), nil))
			}
			sendJobs(t, b, fmt.Sprint(size, "-"), 30)
			stop := dbtest.Background(t, b.Run)
			wantSettled(t, b, 90, 0)
			stop()
		}
		db.Want(t, 180, countEffects)
	})
}

func TestPoolLimitMayBeSetLateOrByTheServer(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, []dbtest.Driver{dbtest.Stdlib, dbtest.Pq}, func(t *testing.T, db *dbtest.DB) {
		db.Exec(t, createEffects)
		run := func(db *dbtest.DB, in inbox, prefix string) {
			b := connect(t, "memory://")
			must(t, jobs.Subscribe(t.Context(), b, "billing", in.transactional(func(ctx context.Context, tx dbtest.Tx, m raw) error {
				if err := dbtest.Exec(ctx, tx, "SELECT pg_sleep(0.05)"); err != nil {
					return err
				}
				return alsoQueries(db, "SELECT 1")(ctx, tx, m)
			}, nil), &bus.SubscribeOptions{Retry: oneAttempt}))
			sendJobs(t, b, prefix, 40)
			defer dbtest.Background(t, b.Run)()
			wantSettled(t, b, 40, 0)
		}
		in := open(t, db)
		db.SQL.SetMaxOpenConns(2)
		run(db, in, "late")

		role := strings.ReplaceAll(testenv.Name(t), "-", "_")
		db.Exec(t, "CREATE ROLE "+role+" LOGIN PASSWORD 'secret' CONNECTION LIMIT 4 IN ROLE pg_read_all_data, pg_write_all_data")
		t.Cleanup(func() { _, _ = db.Admin.Exec("DROP ROLE " + role) })
		address, err := url.Parse(db.URL)
		must(t, err)
		address.User = url.UserPassword(role, "secret")
		limited := dbtest.Open(t, db.Driver, address.String())
		limited.SQL.SetMaxOpenConns(0)
		run(limited, open(t, limited), "server")
	})
}

func TestWaitingForAConnectionSpendsNoTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	dbtest.Each(t, dbtest.WithMySQL, func(t *testing.T, db *dbtest.DB) {
		db, b := db.WithPool(t, 1), connect(t, "memory://")
		work := func(ctx context.Context) error {
			select {
			case <-time.After(timeout / 8):
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		for name, guard := range open(t, db).guards(nil) {
			must(t, jobs.Subscribe(t.Context(), b, name, guard(func(ctx context.Context, _ raw) error { return work(ctx) }),
				&bus.SubscribeOptions{Timeout: timeout, Retry: oneAttempt}))
		}
		sendJobs(t, b, "m", 24)
		defer dbtest.Background(t, b.Run)()
		wantSettled(t, b, 48, 0)
		for _, s := range b.Stats() {
			if s.Unavailable > 0 {
				t.Errorf("%d waits timed out", s.Unavailable)
			}
		}
	})
}

func TestHandlersQueueingForTheSpareConnectionSpendNoAttempt(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, dbtest.Postgres, func(t *testing.T, db *dbtest.DB) {
		db, b := db.WithPool(t, defaultPool), connect(t, "memory://")
		db.Exec(t, createEffects)
		in := open(t, db)
		// With one connection taken, three handlers have none to spare.
		must(t, jobs.Subscribe(t.Context(), b, "billing", in.transactional(alsoQueries(db, "SELECT pg_sleep(0.05)"), nil),
			&bus.SubscribeOptions{Timeout: 2 * time.Second, Retry: oneAttempt}))
		busy, free := context.WithCancel(t.Context())
		defer free()
		go func() { _ = db.OnPool(busy, "SELECT pg_sleep(120)") }()
		db.Await(t, 1, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
		sendJobs(t, b, "m", 6)
		defer dbtest.Background(t, b.Run)()
		// A timeout may cut off the answer to a commit, and that message ends as a repeat.
		testenv.Eventually(t, "the messages to end", func() error {
			if s := b.Stats()[0]; s.Handled+s.Repeats+s.DeadLettered < 6 {
				return fmt.Errorf("%+v", s)
			}
			return nil
		})
		if s := b.Stats()[0]; s.DeadLettered > 0 || s.Retried > 0 {
			t.Errorf("%d were dead-lettered and %d retried, want no attempt spent", s.DeadLettered, s.Retried)
		}
		db.Want(t, 6, countEffects)
		db.Want(t, 6, "SELECT count(DISTINCT id) FROM effects")
	})
}

func TestWaitForAConnectionEndsWithItsContext(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, dbtest.WithMySQL, func(t *testing.T, db *dbtest.DB) {
		in := open(t, db.WithPool(t, 1))
		must(t, in.transactional(func(context.Context, dbtest.Tx, raw) error {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			wantOutcome(t, handler.OutcomeUnavailable, in.transactional(writeEffect, nil)(ctx, message("second")))
			return nil
		}, nil)(t.Context(), message("first")))
	})
}

func TestTransactionalHandlersNest(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, dbtest.Postgres, func(t *testing.T, db *dbtest.DB) {
		db.Exec(t, createEffects)
		in := open(t, db.WithPool(t, 2))
		inner := in.transactional(writeEffect, &idempotency.Options{Scope: "inner"})
		outer := in.transactional(func(ctx context.Context, _ dbtest.Tx, m raw) error { return inner(ctx, m) }, nil)
		concurrently(t, 16, func(i int) error { return outer(t.Context(), message(fmt.Sprint(i))) })
		db.Want(t, 16, countEffects)
	})
}

// The handlers and the projections never return, so the relay runs on what they leave.
func TestRelayRunsBesideBusyHandlersAndProjections(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, []dbtest.Driver{dbtest.Pgx}, func(t *testing.T, db *dbtest.DB) {
		db, b := db.WithPool(t, defaultPool), connect(t, "memory://")
		box, err := pgxoutbox.New(t.Context(), db.Pool, nil)
		must(t, err)
		store, err := pgxfeed.New(t.Context(), db.Pool, nil)
		must(t, err)
		in := open(t, db)

		var running atomic.Int64
		held, release := context.WithCancel(t.Context())
		hold := func() error {
			running.Add(1)
			<-held.Done()
			return nil
		}
		projection, err := feed.NewProjection(store, "totals", eightEvents{},
			func(context.Context, pgx.Tx, feed.Event[int]) error { return hold() }, &feed.Options{Segments: 8})
		must(t, err)
		must(t, jobs.Subscribe(t.Context(), b, "billing", in.transactional(func(context.Context, dbtest.Tx, raw) error { return hold() }, nil), nil))
		reach := func(n int64) {
			testenv.Eventually(t, "transactions to begin", func() error {
				if got := running.Load(); got < n {
					return fmt.Errorf("%d of %d", got, n)
				}
				return nil
			})
		}
		sent := make(chan string, 100)
		defer dbtest.Background(t, func(ctx context.Context) error {
			return box.Relay(ctx, bus.PublisherFunc(func(_ context.Context, msgs ...transports.Message) error {
				for _, m := range msgs {
					sent <- m.ID
				}
				return nil
			}))
		})()
		defer dbtest.Background(t, b.Run)()
		sendJobs(t, b, "first", 1)
		reach(1)
		defer dbtest.Background(t, projection.Run)()
		defer release()
		reach(defaultPool - 1)
		sendJobs(t, b, "m", 16)

		other := dbtest.Open(t, dbtest.Pgx, db.URL)
		for range 5 {
			tx, err := other.Pool.Begin(t.Context())
			must(t, err)
			must(t, errors.Join(invoices.Publish(t.Context(), box.Tx(tx), []byte("x")), tx.Commit(t.Context())))
			dbtest.Receive(t, sent)
		}
		if got := running.Load(); got != defaultPool-1 {
			t.Errorf("%d transactions ran on a pool of %d", got, defaultPool)
		}
	})
}

type eightEvents struct{}

func (eightEvents) Head(context.Context) (int64, error) { return 8, nil }

func (eightEvents) Read(_ context.Context, after int64, _ int) (events []feed.Event[int], _ error) {
	for position := after + 1; position <= 8; position++ {
		events = append(events, feed.Event[int]{Position: position})
	}
	return events, nil
}

func TestWaitForAConnectionEndsAtShutdown(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, dbtest.WithMySQL, func(t *testing.T, db *dbtest.DB) {
		db, b := db.WithPool(t, 1), connect(t, "memory://")
		in := open(t, db)
		must(t, jobs.Subscribe(t.Context(), b, "billing", func(ctx context.Context, m raw) error {
			err := in.guards(nil)[[]string{"claim", "transaction"}[m.ID[1]%2]](counted(new(int)))(ctx, m)
			if err == nil || ctx.Err() != nil {
				t.Errorf("%s waited out the drain: %v", m.ID, err)
			}
			return err
		}, &bus.SubscribeOptions{Retry: oneAttempt}))
		sendJobs(t, b, "m", 8)
		must(t, in.transactional(func(context.Context, dbtest.Tx, raw) error {
			stop := dbtest.Background(t, b.Run)
			testenv.Eventually(t, "the handlers to wait", func() error {
				if running := b.Stats()[0].Running; running < 8 {
					return fmt.Errorf("%d of 8", running)
				}
				return nil
			})
			stop()
			return nil
		}, nil)(t.Context(), message("holder")))
		wantSettled(t, b, 0, 0)
	})
}
