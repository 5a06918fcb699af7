package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

var quickRetries = bus.Retry{Delay: time.Millisecond, MaxDelay: 100 * time.Millisecond}

// claimed writes each message's effect outside any transaction, under a claim. first runs before that.
func (f *flow) claimed(in inbox, lease time.Duration, first handler.Raw) handler.Raw {
	return idempotency.Middleware(in, &idempotency.Options{Lease: lease})(func(ctx context.Context, m raw) error {
		if err := first(ctx, m); err != nil {
			return err
		}
		_, err := f.db.Admin.ExecContext(ctx, "INSERT INTO effects VALUES ($1, $2)", m.ID, m.Subscription)
		return err
	})
}

func TestTheBusRetriesAnAttemptThatFailedPanickedOrCouldNotCommit(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		db := dbtest.New(t, dbtest.Pgx)
		db.Exec(t, "CREATE TABLE parents (id integer PRIMARY KEY)", "CREATE TABLE children (parent integer REFERENCES parents DEFERRABLE INITIALLY DEFERRED)")
		f, in, opts := newFlow(t, broker, db, 1), open(t, db), &bus.SubscribeOptions{Retry: quickRetries}
		failOnce := func(_ context.Context, m raw) error {
			if fail := failures[m.Key]; fail != nil && m.Attempt == 1 {
				return fail()
			}
			return nil
		}
		f.subscribe("claim", f.claimed(in, time.Hour, failOnce), opts)
		f.subscribe("transaction", in.transactional(func(ctx context.Context, tx dbtest.Tx, m raw) error {
			err := writeOwnEffect(ctx, tx, m)
			if m.Key == "commit" && m.Attempt == 1 {
				err = errors.Join(err, dbtest.Exec(ctx, tx, "INSERT INTO children VALUES (1)"))
			}
			return errors.Join(err, failOnce(ctx, m))
		}, nil), opts)
		for seq := 1; seq <= 3; seq++ {
			f.send(seq, "error", "panic", "goexit", "commit")
		}
		dbtest.Background(t, f.bus.Run)
		for subscription, want := range map[string]int{"claim": 9, "transaction": 12} {
			if got := f.verify(subscription, checker.Rules{Clean: true, Effects: true}).Retries; got != want {
				t.Errorf("%s: %d retries, want %d", subscription, got, want)
			}
		}
	})
}

func TestSubscriptionsThatShareAStoreEachApplyAMessageOnce(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		db := dbtest.New(t, dbtest.Pgx)
		f, in := newFlow(t, broker, db, 1), open(t, db)
		for _, team := range []string{"billing", "loyalty"} {
			f.subscribe(team, in.transactional(writeOwnEffect, nil), nil)
			f.subscribe(team+"-mail", f.claimed(in, time.Hour, func(context.Context, raw) error { return nil }), nil)
		}
		for _, seq := range []int{1, 1, 2, 1, 2, 3} { // every copy comes before the last message
			f.send(seq, "A", "B")
		}
		dbtest.Background(t, f.bus.Run)
		for subscription := range f.checkers {
			if copies := f.verify(subscription, checker.Rules{Effects: true}).Redeliveries; copies < 6 {
				t.Errorf("%s got %d copies, want 6", subscription, copies)
			}
		}
	})
}

func TestAnotherMemberTakesOverTheClaimOfAKilledOrFrozenOne(t *testing.T) {
	t.Parallel()
	if dbtest.InChild(t, func(db *dbtest.DB, args []string) {
		in := open(t, db)
		hold := func(ctx context.Context, _ raw) error {
			fmt.Println("holding")
			<-ctx.Done()
			return map[string]error{"complete": nil, "release": ctx.Err()}[args[2]]
		}
		b := connect(t, args[0])
		must(t, bus.Topic[[]byte]{Name: args[1]}.Subscribe(t.Context(), b, "billing", func(ctx context.Context, m raw) error {
			dbtest.Hang(fmt.Sprint("failed: ", runClaimed(ctx, in, 3*time.Second, m, hold) != nil))
			return nil
		}, nil))
		must(t, b.Run(t.Context()))
	}) {
		return
	}
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		var endings sync.WaitGroup // side by side, since each waits for a lease
		defer endings.Wait()
		for _, ending := range []string{"kill", "complete", "release"} {
			endings.Go(func() { t.Run(ending, func(t *testing.T) { takeOverAClaim(t, broker, ending) }) })
		}
	})
}

func takeOverAClaim(t *testing.T, broker testenv.Broker, ending string) {
	const lease, heldUntil = time.Hour, "SELECT held_until FROM lanebus_inbox"
	db := dbtest.New(t, dbtest.Pgx)
	f, taken := newFlow(t, broker, db, 1), make(chan struct{}, 10)
	proceeding, proceed := context.WithCancel(t.Context())
	defer proceed()
	f.subscribe("billing", f.claimed(open(t, db), lease, func(context.Context, raw) error {
		taken <- struct{}{}
		<-proceeding.Done()
		return nil
	}), &bus.SubscribeOptions{Retry: quickRetries})
	f.send(1, "A")
	f.send(2, "A")

	holder := dbtest.Start(t, db, broker.Impatient(broker.URL), f.topic.Name, ending)
	holder.Await(t, "holding")
	if ending == "kill" {
		holder.Kill()
	} else {
		holder.Signal(t, syscall.SIGSTOP)
	}
	leaseEnd := db.Int(t, heldUntil)
	dbtest.Background(t, f.bus.Run)
	dbtest.Receive(t, taken)
	if early := leaseEnd - (db.Int(t, heldUntil) - lease.Microseconds()); early > 0 {
		t.Errorf("the claim was taken %d µs before its lease ended", early)
	}
	if ending != "kill" {
		holder.Signal(t, syscall.SIGCONT)
		holder.Await(t, "failed: true")
		holder.Kill()
		db.Want(t, 1, countMarks+" WHERE holder IS NOT NULL")
	}
	proceed()
	f.verify("billing", checker.Rules{Effects: true})
}

func TestCopiesThatABrokerDealsToTwoProcessesLeaveOneRowAndOneOutgoingMessage(t *testing.T) {
	t.Parallel()
	const copies = 32
	if dbtest.InChild(t, func(db *dbtest.DB, args []string) {
		b, bill := connect(t, args[0]), billing(t, db, func() { time.Sleep(100 * time.Millisecond) }) // keeps the race open
		must(t, bus.Topic[[]byte]{Name: args[1]}.Subscribe(t.Context(), b, "billing", func(ctx context.Context, m raw) error {
			if m.ID == "probe" {
				_, err := db.Admin.ExecContext(ctx, "INSERT INTO probed VALUES ($1, $2)", args[2], len(b.Stats()[0].Partitions))
				return err
			}
			if err := bill(ctx, m); err != nil {
				return err
			}
			_, err := db.Admin.ExecContext(ctx, "INSERT INTO copies VALUES ($1, $2)", args[2], m.Key)
			return err
		}, &bus.SubscribeOptions{ListenerCount: copies}))
		must(t, b.Run(t.Context()))
	}) {
		return
	}
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		db := dbtest.New(t, dbtest.Pgx)
		db.Exec(t, "CREATE TABLE probed (member text, partitions integer)", "CREATE TABLE copies (member text, key text)")
		f := newFlow(t, broker, db, 2)
		f.subscribe("billing", billing(t, db, nil), nil) // it creates all, and never runs
		// Each copy has a key of its own, so that they spread and run at once.
		spread := func(id string, n int) {
			msgs := make([]raw, n)
			for i := range msgs {
				msgs[i].Meta = handler.Meta{ID: id, Key: strconv.Itoa(i)}
			}
			must(t, f.topic.PublishMessages(t.Context(), f.bus, msgs...))
		}
		for i, member := range []string{"first", "second"} {
			dbtest.Start(t, db, broker.URL, f.topic.Name, member)
			testenv.Eventually(t, "a member to get its share", func() error {
				spread("probe", 8) // RabbitMQ shows an owner only by delivering to it
				if db.Int(t, fmt.Sprintf("SELECT count(*) FROM probed WHERE member = '%s' AND partitions = %d", member, 2-i)) == 0 {
					return errors.New("not yet")
				}
				return nil
			})
		}

		startTogether(t, db, int(db.Pool.Config().MaxConns), func() { spread("order/1", copies) })
		db.Await(t, copies, "SELECT count(DISTINCT key) FROM copies")
		db.Want(t, 2, "SELECT count(DISTINCT member) FROM copies")
		wantBilled(t, db, 1)
		f.checkers["billing"].Sent(named("order/1"))
		f.judge("billing", checker.Rules{Effects: true})
	})
}
