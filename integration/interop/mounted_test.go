package interop_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/watermill"
)

func mountSQL(db *sql.DB) (*watermill.Transport, error) {
	schema := wmsql.DefaultPostgreSQLSchema{GeneratePayloadType: func(string) string { return "BYTEA" }}
	publisher, err := wmsql.NewPublisher(wmsql.BeginnerFromStdSQL(db), wmsql.PublisherConfig{SchemaAdapter: schema, AutoInitializeSchema: true}, nil)
	if err != nil {
		return nil, err
	}
	return watermill.New(publisher, func(sub transports.Subscription) (message.Subscriber, error) {
		return wmsql.NewSubscriber(wmsql.BeginnerFromStdSQL(db), wmsql.SubscriberConfig{
			ConsumerGroup:  sub.Group(),
			SchemaAdapter:  schema,
			OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{},
			AckDeadline:    new(time.Duration(0)), // none: the bus retries in place
		}, nil)
	}, watermill.Backend{Confirms: true, Ordered: true, History: true})
}

// backend opens buses over one mounted Watermill Pub/Sub.
type backend struct {
	mount   func() (*watermill.Transport, error)
	ordered bool
}

func (b backend) open(t *testing.T) *bus.Bus {
	t.Helper()
	transport, err := b.mount()
	must(t, err)
	opened, err := bus.New(transport, &quiet)
	must(t, err)
	t.Cleanup(func() { must(t, opened.Close()) })
	return opened
}

func eachBackend(t *testing.T, test func(*testing.T, backend)) {
	t.Parallel()
	t.Run("sql", func(t *testing.T) {
		t.Parallel()
		db, err := sql.Open("pgx", testenv.Postgres(t))
		must(t, err)
		t.Cleanup(func() { must(t, db.Close()) })
		test(t, backend{mount: func() (*watermill.Transport, error) { return mountSQL(db) }, ordered: true})
	})
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		t.Parallel()
		n := native{Broker: broker, keyMetadata: transports.HeaderKey}
		test(t, backend{ordered: broker.Log, mount: func() (*watermill.Transport, error) {
			return watermill.New(n.publisher(t),
				func(sub transports.Subscription) (message.Subscriber, error) { return n.subscriber(sub.Group()) },
				watermill.Backend{Confirms: true, Ordered: broker.Log, History: broker.Log})
		}})
	})
}

func TestMountedBackendFansOutRetriesAndStopsCleanly(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend backend) {
		topic := numberedTopic(t)
		ledgers := map[string]*checker.Checker{"a": checker.New(), "b": checker.New()}
		var handled atomic.Int32
		halfway := make(chan struct{})
		join := func(member string) *bus.Bus {
			b := backend.open(t)
			for name, ledger := range ledgers {
				must(t, topic.Subscribe(t.Context(), b, name, func(_ context.Context, m handler.Message[checker.Message]) (err error) {
					finish := ledger.Handling(member, m.Data)
					if m.Key != m.Data.Key {
						t.Errorf("%v has key %q", m.Data, m.Key)
					}
					if m.Data.Seq%7 == 0 && m.Attempt == 1 {
						err = handler.RetryAfter(10*time.Millisecond, nil)
					} else if handled.Add(1) == 100 {
						close(halfway)
					}
					finish(err)
					return err
				}, &bus.SubscribeOptions{Unordered: !backend.ordered}))
			}
			return b
		}

		first := join("first")
		must(t, topic.Publish(t.Context(), first, numbered(0, 150)...))
		stop := run(t, first)
		receive(t, halfway)
		stop()
		must(t, topic.Publish(t.Context(), first, numbered(150, 170)...))
		must(t, first.Close())

		stop = run(t, join("second"))
		for _, ledger := range ledgers {
			ledger.Sent(numbered(0, 170)...)
			testenv.Eventually(t, "every message", ledger.Pending)
		}
		stop()
		for _, ledger := range ledgers {
			ledger.Verify(t, checker.Rules{Clean: true, Unordered: !backend.ordered})
		}
	})
}

func TestMountedBackendKeepsDeadLettersForALaterReader(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend backend) {
		b, topic := backend.open(t), numberedTopic(t)
		opts := &bus.SubscribeOptions{Unordered: !backend.ordered}
		good := make(chan checker.Message, 1)
		must(t, topic.Subscribe(t.Context(), b, "a", func(_ context.Context, m handler.Message[checker.Message]) error {
			good <- m.Data
			return nil
		}, opts))
		const garbage = "\x00\xffnot JSON"
		must(t, b.Publish(t.Context(), transports.Message{Topic: topic.Name, ID: "bad", Key: "k-0", Body: []byte(garbage)}))
		must(t, topic.Publish(t.Context(), b, numbered(0, 1)...))
		run(t, b)
		receive(t, good)

		dead := make(chan handler.Message[[]byte], 1)
		must(t, bus.Topic[[]byte]{Name: "a." + topic.Name + ".dlq"}.Subscribe(t.Context(), b, "dead-letters",
			func(_ context.Context, m handler.Message[[]byte]) error {
				dead <- m
				return nil
			}, opts))
		if m := receive(t, dead); m.ID != "bad" || m.Key != "k-0" || string(m.Data) != garbage || m.Headers[transports.HeaderDeadTopic] != topic.Name {
			t.Fatalf("the dead letter is %+v", m)
		}
		if !backend.ordered {
			err := topic.Subscribe(t.Context(), b, "ordered", func(context.Context, handler.Message[checker.Message]) error { return nil }, nil)
			if !errors.Is(err, errors.ErrUnsupported) {
				t.Fatalf("an ordered subscription: got %v", err)
			}
		}
	})
}
