package feed_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/pgxinbox"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/transports"
	_ "github.com/lanebus/lanebus/transports/all"
)

func TestFeedKilledBetweenConfirmAndCheckpointLosesNothingAndAppliesNothingTwice(t *testing.T) {
	t.Parallel()
	const batch = 50
	connect := func(t *testing.T, url, name string) (*bus.Bus, bus.Topic[item], translation) {
		b, err := bus.Open(t.Context(), url, &bus.Options{Logger: quiet})
		must(t, err)
		t.Cleanup(func() { must(t, b.Close()) })
		topic := items
		topic.Name, topic.Partitions = name, 2
		return b, topic, func(ctx context.Context, out bus.Publisher, e event) error { return topic.Publish(ctx, out, e.Data) }
	}
	opts := &feed.Options{BatchSize: batch, Lease: time.Second}

	if dbtest.InChild(t, func(db *dbtest.DB, args []string) {
		b, _, translate := connect(t, args[0], args[1])
		confirmed := 0
		must(t, open(t, db).publisher(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
			must(t, b.Publish(ctx, msgs...))
			if confirmed += len(msgs); confirmed == 2*batch {
				dbtest.Hang("confirmed")
			}
			return nil
		}), translate, opts).Run(t.Context()))
	}) {
		return
	}
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		db := dbtest.New(t, dbtest.Pgx)
		createTables(t, db)
		sent := fill(t, db, 0, 4*batch, 13)
		b, topic, translate := connect(t, broker.URL, testenv.Name(t))
		inbox, err := pgxinbox.New(t.Context(), db.Pool, nil)
		must(t, err)
		var repeats atomic.Int32
		must(t, topic.Subscribe(t.Context(), b, "downstream", idempotency.Transactional(inbox, func(ctx context.Context, tx pgx.Tx, m handler.Message[item]) error {
			return record(ctx, tx, event{Data: m.Data})
		}, &idempotency.Options{OnDuplicate: func(context.Context, handler.Meta) { repeats.Add(1) }}), nil))
		dbtest.Background(t, b.Run)

		child := dbtest.Start(t, db, broker.URL, topic.Name)
		child.Await(t, "confirmed")
		child.Kill()
		db.Want(t, batch, "SELECT position FROM lanebus_feed")

		dbtest.Background(t, open(t, db).publisher(b, translate, opts).Run)
		db.Await(t, int64(len(sent)), "SELECT count(DISTINCT seq) FROM applied")
		verifyApplied(t, db, sent)
		testenv.Eventually(t, "one batch of repeats", func() error {
			if n := repeats.Load(); n != batch {
				return fmt.Errorf("%d repeats", n)
			}
			return nil
		})
	})
}
