package inbox_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/pgxinbox"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/pgxoutbox"
	"github.com/lanebus/lanebus/transports"
	_ "github.com/lanebus/lanebus/transports/all"
)

var invoices = bus.Topic[[]byte]{Name: "invoices"}

// billing writes one row and one outgoing message for each order. then runs before the commit.
func billing(t *testing.T, db *dbtest.DB, then func()) handler.Raw {
	box, err := pgxoutbox.New(t.Context(), db.Pool, nil)
	must(t, err)
	inbox, err := pgxinbox.New(t.Context(), db.Pool, nil)
	must(t, err)
	return idempotency.Transactional(inbox, func(ctx context.Context, tx pgx.Tx, m raw) error {
		defer then()
		if err := writeEffect(ctx, tx, m); err != nil {
			return err
		}
		return invoices.Publish(ctx, box.Tx(tx), m.Data)
	}, nil)
}

func wantBilled(t *testing.T, db *dbtest.DB, n int64) {
	t.Helper()
	db.Want(t, n, countEffects)
	db.Want(t, n, "SELECT count(*) FROM lanebus_outbox")
}

// unsettling is a transport that hangs when it learns of a finished message,
// before it can tell the broker.
type (
	unsettling       struct{ transports.Transport }
	unsettlingMember struct{ transports.Member }
	unsettlingWindow struct{ transports.Window }
)

func (u unsettling) Consume(ctx context.Context, sub transports.Subscription, member transports.Member) error {
	return u.Transport.Consume(ctx, sub, unsettlingMember{member})
}

func (u unsettlingMember) Own(partition, limit int) transports.Window {
	return unsettlingWindow{u.Member.Own(partition, limit)}
}

func (u unsettlingWindow) Progress(p *transports.Progress) {
	if u.Window.Progress(p); len(p.Finished) > 0 {
		dbtest.Hang(beforeAcknowledging)
	}
}

const (
	beforeCommit        = "before the commit"
	afterCommit         = "after the commit"
	beforeAcknowledging = "before the acknowledgement"
)

func TestKillAtAnyPointLeavesOneRowAndOneOutgoingMessage(t *testing.T) {
	t.Parallel()
	if dbtest.InChild(t, func(db *dbtest.DB, args []string) {
		hangAt := func(point string) {
			if point == args[2] {
				dbtest.Hang(point)
			}
		}
		b, err := bus.New(unsettling{connect(t, args[0]).Transport()}, nil)
		must(t, err)
		bill := billing(t, db, func() { hangAt(beforeCommit) })
		must(t, bus.Topic[[]byte]{Name: args[1]}.Subscribe(t.Context(), b, "billing", func(ctx context.Context, m raw) error {
			must(t, bill(ctx, m))
			hangAt(afterCommit)
			return nil
		}, nil))
		must(t, b.Run(t.Context()))
	}) {
		return
	}
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		// Side by side, since each waits for Kafka to give up on the dead member.
		var points sync.WaitGroup
		defer points.Wait()
		for point, committed := range map[string]int64{beforeCommit: 0, afterCommit: 1, beforeAcknowledging: 1} {
			points.Go(func() {
				t.Run(point, func(t *testing.T) {
					db := dbtest.New(t, dbtest.Pgx)
					f, bill, redelivered := newFlow(t, broker, db, 1), billing(t, db, func() {}), make(chan error, 10)
					f.subscribe("billing", func(ctx context.Context, m raw) error {
						err := bill(ctx, m)
						redelivered <- err
						return err
					}, nil)
					f.send(1, "order")

					child := dbtest.Start(t, db, broker.URL, f.topic.Name, point)
					child.Await(t, point)
					child.Kill()
					wantBilled(t, db, committed)

					dbtest.Background(t, f.bus.Run)
					must(t, dbtest.Receive(t, redelivered))
					wantBilled(t, db, 1)
					f.verify("billing", checker.Rules{Effects: true})
				})
			})
		}
	})
}

func TestCopiesRacingInTwoProcessesLeaveOneRowAndOneOutgoingMessage(t *testing.T) {
	t.Parallel()
	const copiesEach = 16
	if dbtest.InChild(t, func(db *dbtest.DB, _ []string) {
		bill := billing(t, db, func() { time.Sleep(100 * time.Millisecond) }) // keeps the race open
		concurrently(t, copiesEach, func(int) error { return deliver(t.Context(), bill, message("order")) })
		fmt.Println("failed:", t.Failed())
	}) {
		return
	}
	db := dbtest.New(t, dbtest.Pgx)
	db.Exec(t, createEffects)
	billing(t, db, nil) // creates the tables

	var children []*dbtest.Child
	startTogether(t, db, copiesEach, func() { children = append(children, dbtest.Start(t, db), dbtest.Start(t, db)) })
	for _, child := range children {
		child.Await(t, "failed: false")
	}
	wantBilled(t, db, 1)
}

// startTogether holds back what launch sets off, until more than n copies wait for the inbox.
func startTogether(t *testing.T, db *dbtest.DB, n int, launch func()) {
	line, err := db.Admin.BeginTx(t.Context(), nil)
	must(t, err)
	defer line.Rollback() //nolint:errcheck // it fails after the commit
	must(t, dbtest.Exec(t.Context(), line, "LOCK TABLE lanebus_inbox"))
	launch()
	db.Await(t, 1, fmt.Sprintf(`SELECT (count(*) > %d)::int FROM pg_stat_activity
		WHERE datname = current_database() AND wait_event_type = 'Lock'`, n))
	must(t, line.Commit())
}
