package feed_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
	"github.com/lanebus/lanebus/transports"
)

// BenchmarkBacklog drains the same backlog through a feed and through the outbox
// relay, each from a cold start until the broker has confirmed the last message.
func BenchmarkBacklog(b *testing.B) {
	inMemory := func(testing.TB) string { return "memory://" }
	for _, c := range []struct {
		name   string
		driver dbtest.Driver
		broker func(testing.TB) string
	}{
		{"sqlite/memory", dbtest.SQLite, inMemory},
		{"postgres/memory", dbtest.Stdlib, inMemory},
		{"postgres/rabbitmq", dbtest.Stdlib, testenv.RabbitMQ},
		{"postgres/kafka", dbtest.Stdlib, testenv.Kafka},
	} {
		b.Run(c.name, func(b *testing.B) {
			url := c.broker(b)
			var byFeed, byRelay time.Duration
			for b.Loop() {
				feed, relay := drainBoth(b, dbtest.New(b, c.driver), url)
				byFeed, byRelay = byFeed+feed, byRelay+relay
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*backlog)/byFeed.Seconds(), "feed-msgs/s")
			b.ReportMetric(float64(b.N*backlog)/byRelay.Seconds(), "relay-msgs/s")
			b.ReportMetric(byRelay.Seconds()/byFeed.Seconds(), "feed/relay")
		})
	}
}

const (
	backlog        = 50_000
	backlogStreams = 1000
)

func drainBoth(b *testing.B, db *dbtest.DB, url string) (byFeed, byRelay time.Duration) {
	ctx := b.Context()
	broker, err := bus.Open(ctx, url, &bus.Options{Logger: quiet})
	must(b, err)
	defer broker.Close()
	newTopic := func() bus.Topic[item] {
		topic := items
		topic.Name = testenv.Name(b)
		must(b, topic.Subscribe(ctx, broker, "idle", func(context.Context, handler.Message[item]) error { return nil }, nil))
		must(b, topic.Publish(ctx, broker, item{Key: "warm-up"}))
		return topic
	}
	drain := func(start func(to bus.Publisher) func(context.Context) error) time.Duration {
		var confirmed atomic.Int64
		done := make(chan struct{})
		run := start(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
			err := broker.Publish(ctx, msgs...)
			if err == nil && confirmed.Add(int64(len(msgs))) == backlog {
				close(done)
			}
			return err
		}))
		began := time.Now()
		defer dbtest.Background(b, run)()
		dbtest.Receive(b, done)
		return time.Since(began)
	}

	createTables(b, db)
	box, err := sqloutbox.New(ctx, db.SQL, &sqloutbox.Options{Logger: quiet})
	must(b, err)
	tx, err := db.SQL.BeginTx(ctx, nil)
	must(b, err)
	relayed, fed := newTopic(), newTopic()
	all := fill(b, db, 0, backlog, backlogStreams)
	must(b, errors.Join(relayed.Publish(ctx, box.Tx(tx), all...), tx.Commit()))
	db.Exec(b, "ANALYZE")

	byRelay = drain(func(to bus.Publisher) func(context.Context) error {
		return func(ctx context.Context) error { return box.Relay(ctx, to) }
	})
	byFeed = drain(func(to bus.Publisher) func(context.Context) error {
		return open(b, db).publisher(to, func(ctx context.Context, out bus.Publisher, e event) error { return fed.Publish(ctx, out, e.Data) }, nil).Run
	})
	return byFeed, byRelay
}
