package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestLostConnectionUsesNoAttemptWhateverTheHandlerMakesOfIt(t *testing.T) {
	t.Parallel()
	reactions := map[string]func(statement func() error) error{
		"returns it":        func(statement func() error) error { return statement() },
		"hides its cause":   func(statement func() error) error { _ = statement(); return errors.New("it failed") },
		"calls it final":    func(statement func() error) error { return handler.Permanent(statement()) },
		"ignores the order": func(statement func() error) error { _ = statement(); return handler.Ignore("no such customer") },
		"swallows it":       func(statement func() error) error { _ = statement(); return nil },
		"reaches commit":    func(func() error) error { return nil },
	}
	dbtest.Each(t, dbtest.Postgres, func(t *testing.T, db *dbtest.DB) {
		db.Exec(t, createEffects)
		in := open(t, db)
		for name, react := range reactions {
			t.Run(name, func(t *testing.T) {
				wantOutcome(t, handler.OutcomeUnavailable, in.transactional(func(ctx context.Context, tx dbtest.Tx, m raw) error {
					db.Want(t, 1, `SELECT count(*) FILTER (WHERE pg_terminate_backend(pid, 60000)) FROM (SELECT pid FROM pg_stat_activity
						WHERE datname = current_database() AND state = 'idle in transaction' OFFSET 0) holder`)
					return react(func() error { return writeEffect(ctx, tx, m) })
				}, nil)(t.Context(), message(name)))
				must(t, deliver(t.Context(), in.transactional(writeEffect, nil), message(name)))
			})
		}
		db.Want(t, int64(len(reactions)), countEffects)
	})
}

func TestOnlyTheDatabasesFailuresAreFree(t *testing.T) {
	t.Parallel()
	raise := func(state string) txHandler {
		return func(ctx context.Context, tx dbtest.Tx, _ raw) error {
			return dbtest.Exec(ctx, tx, "DO $$ BEGIN RAISE SQLSTATE '"+state+"'; END $$")
		}
	}
	slow := func(ctx context.Context, tx dbtest.Tx, _ raw) error {
		ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		return errors.New("report: " + dbtest.Exec(ctx, tx, "SELECT pg_sleep(60)").Error())
	}
	elsewhere := func(context.Context, dbtest.Tx, raw) error { return &net.OpError{Op: "read", Err: io.EOF} }

	dbtest.Each(t, dbtest.Postgres, func(t *testing.T, db *dbtest.DB) {
		in := open(t, db)
		for name, c := range map[string]struct {
			h    txHandler
			want handler.Outcome
		}{
			"disk full":              {raise("53100"), handler.OutcomeUnavailable},
			"deadlock":               {raise("40P01"), handler.OutcomeUnavailable},
			"constraint":             {raise("23505"), handler.OutcomeRetry},
			"the handler's timeout":  {slow, handler.OutcomeRetry},
			"another server's error": {elsewhere, handler.OutcomeRetry},
		} {
			t.Run(name, func(t *testing.T) { wantOutcome(t, c.want, in.transactional(c.h, nil)(t.Context(), message(name))) })
		}
		t.Run("the attempt's timeout", func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			wantOutcome(t, handler.OutcomeRetry, in.transactional(func(ctx context.Context, tx dbtest.Tx, _ raw) error {
				defer time.AfterFunc(50*time.Millisecond, cancel).Stop()
				return dbtest.Exec(ctx, tx, "SELECT pg_sleep(60)")
			}, nil)(ctx, message("late")))
		})
	})
}

func TestNothingIsAcknowledgedOrDeadLetteredWhileTheDatabaseIsDown(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, rideOutAStoppedDatabase)
}

func rideOutAStoppedDatabase(t *testing.T, broker testenv.Broker) {
	const messages = 40
	server := servers.Postgres(t, nil)
	admin := dbtest.Open(t, dbtest.Pgx, server.URL)
	f := newFlow(t, broker, admin, 1)
	defer f.bus.Close()

	// The first handlers to start are still running when the server stops.
	var done, refused, other, effects atomic.Int64
	started, stopped := make(chan struct{}, 1000), make(chan struct{})
	straddle := func(ctx context.Context) {
		started <- struct{}{}
		select {
		case <-stopped:
		case <-ctx.Done():
		}
	}
	count := func(next handler.Raw) handler.Raw {
		return func(ctx context.Context, m raw) error {
			err := next(ctx, m)
			switch outcome, _ := handler.OutcomeOf(err); outcome {
			case handler.OutcomeDone:
				done.Add(1)
			case handler.OutcomeUnavailable:
				refused.Add(1)
			default:
				other.Add(1)
				t.Errorf("%s: %v: %v", m.Subscription, outcome, err)
			}
			return err
		}
	}
	const listeners = 2
	subscriptions := 0
	for _, driver := range dbtest.Postgres {
		in := open(t, dbtest.Open(t, driver, server.URL))
		for name, h := range map[string]handler.Raw{
			"transaction": in.transactional(func(ctx context.Context, tx dbtest.Tx, m raw) error {
				straddle(ctx)
				return writeOwnEffect(ctx, tx, m)
			}, nil),
			"claim": idempotency.Middleware(in, &idempotency.Options{Lease: time.Minute})(func(ctx context.Context, _ raw) error {
				straddle(ctx)
				effects.Add(1)
				return nil
			}),
		} {
			subscriptions++
			f.subscribe(fmt.Sprint(driver, "-", name), count(h), &bus.SubscribeOptions{
				ListenerCount: listeners, Retry: bus.Retry{MaxAttempts: 1, Delay: 5 * time.Millisecond, MaxDelay: 300 * time.Millisecond},
			})
		}
	}
	for key := range messages / 2 {
		f.send(1, fmt.Sprint(key))
		f.send(2, fmt.Sprint(key))
	}
	defer dbtest.Background(t, f.bus.Run)()
	for range listeners * subscriptions {
		dbtest.Receive(t, started)
	}
	server.Nodes[0].Stop()
	close(stopped)

	total := int64(messages * subscriptions)
	reach := func(what string, counter *atomic.Int64, n int64) {
		testenv.Eventually(t, what, func() error {
			if got := counter.Load(); got < n && other.Load() == 0 {
				return fmt.Errorf("%d of %d", got, n)
			}
			return nil
		})
	}
	reach("retries far past the budget", &refused, 5*total)
	if done.Load() > 0 {
		t.Errorf("%d messages were acknowledged with the database down", done.Load())
	}
	must(t, server.Nodes[0].Start(t.Context()))
	reach("every message", &done, total)
	admin.Await(t, total/2, countEffects)
	if effects.Load() != total/2 {
		t.Errorf("%d effects outside the database, want %d", effects.Load(), total/2)
	}
	for _, driver := range dbtest.Postgres {
		f.verify(fmt.Sprint(driver, "-transaction"), checker.Rules{Clean: true, Effects: true})
		f.verify(fmt.Sprint(driver, "-claim"), checker.Rules{Clean: true})
	}
}

func TestInboxWorksBehindPgBouncer(t *testing.T) {
	t.Parallel()
	direct := dbtest.New(t, dbtest.Pgx)
	direct.Exec(t, createEffects)
	pooler := servers.PgBouncer(t, direct.URL, nil)
	var claimed atomic.Int64
	for _, driver := range []dbtest.Driver{dbtest.Pgx, dbtest.Stdlib} {
		in := open(t, dbtest.Open(t, driver, pooler.URL))
		claim := in.guards(nil)["claim"](func(context.Context, raw) error {
			claimed.Add(1)
			return nil
		})
		concurrently(t, 200, func(i int) error {
			m := message(fmt.Sprint(driver, i/4))
			return errors.Join(deliver(t.Context(), in.transactional(writeEffect, nil), m), deliver(t.Context(), claim, m))
		})
	}
	direct.Want(t, 100, countEffects)
	if claimed.Load() != 100 {
		t.Errorf("%d effects, want 100", claimed.Load())
	}
}

func TestSQLiteWritersAndInboxShareOneFile(t *testing.T) {
	t.Parallel()
	for _, connections := range []int{1, 12} {
		t.Run(fmt.Sprint("pool of ", connections), func(t *testing.T) {
			db := dbtest.New(t, dbtest.SQLite)
			db.SQL.SetMaxOpenConns(connections)
			db.Exec(t, createEffects, "CREATE TABLE orders (n integer)")
			in := open(t, db)
			h := in.transactional(func(ctx context.Context, tx dbtest.Tx, m raw) error {
				// Reading first is what makes a deferred transaction fail on the lock.
				return errors.Join(dbtest.Exec(ctx, tx, countEffects), writeEffect(ctx, tx, m))
			}, nil)
			claim := in.guards(nil)["claim"](func(context.Context, raw) error { return nil })
			concurrently(t, 8, func(worker int) (err error) {
				for i := range 25 {
					_, write := db.SQL.ExecContext(t.Context(), "INSERT INTO orders VALUES ($1)", i)
					err = errors.Join(err, write, h(t.Context(), message(fmt.Sprint(i))), h(t.Context(), message("")),
						claim(t.Context(), message(fmt.Sprint(worker, "-", i))))
				}
				return err
			})
			db.Want(t, 25+200, countEffects)
		})
	}
}
