package events_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	_ "github.com/jackc/pgx/v5/stdlib"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/events"
	"github.com/lanebus/lanebus/events/protobuf"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
	_ "github.com/lanebus/lanebus/transports/kafka"
	_ "github.com/lanebus/lanebus/transports/rabbitmq"
)

type order struct {
	ID string `json:"order"`
}

var (
	placed   = events.Type[order]{Name: "sales.order.OrderPlaced", Version: 2}
	occurred = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
)

func eachBroker(t *testing.T, test func(*testing.T, testenv.Broker, *bus.Bus)) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		t.Parallel()
		test(t, broker, openBus(t, broker))
	})
}

func openBus(t *testing.T, broker testenv.Broker) *bus.Bus {
	b, err := bus.Open(t.Context(), broker.URL, &bus.Options{Source: "/sales", Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	inBackground(t, b.Run)
	return b
}

func inBackground(t *testing.T, run func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
}

func ordersTopic(t *testing.T) bus.Topic[order] {
	return bus.Topic[order]{Name: testenv.Name(t), Partitions: 1, Key: func(o order) string { return o.ID }, Codec: placed}
}

func into[T any](arrivals chan<- handler.Message[T]) handler.Func[T] {
	return func(_ context.Context, m handler.Message[T]) error {
		arrivals <- m
		return nil
	}
}

func listen[T any](t *testing.T, b *bus.Bus, topic bus.Topic[T]) <-chan handler.Message[T] {
	t.Helper()
	arrivals := make(chan handler.Message[T], 100)
	must(t, topic.Subscribe(t.Context(), b, "ours", into(arrivals), nil))
	return arrivals
}

func attributes(prefix string) map[string]any {
	headers := map[string]any{}
	for name, value := range map[string]string{
		"specversion": "1.0", "id": "e-1", "type": placed.Name, "source": "/sales", "time": "2026-01-02T03:04:05Z",
		"partitionkey": "o-1", "schemaversion": "2", "correlationid": "request-1", "causationid": "command-1", "subject": "soup",
	} {
		headers[prefix+name] = value
	}
	return headers
}

func TestOurEventFollowsTheBrokersBinding(t *testing.T) {
	eachBroker(t, func(t *testing.T, broker testenv.Broker, b *bus.Bus) {
		topic := ordersTopic(t)
		listen(t, b, topic)
		other := newStranger(t, broker, topic.Name)
		must(t, topic.PublishMessages(t.Context(), b, handler.Message[order]{Data: order{"o-1"}, Meta: handler.Meta{
			ID: "e-1", Time: occurred, CorrelationID: "request-1", CausationID: "command-1", Headers: map[string]string{"ce_subject": "soup"},
		}}))

		want := frame{contentType: "application/json", headers: attributes("cloudEvents_"), body: `{"order":"o-1"}`}
		if broker.Log {
			want.headers = attributes("ce_")
		}
		want.headers["correlation_id"], want.headers["_watermill_message_uuid"] = "request-1", "e-1"
		got := other.next()
		maps.DeleteFunc(got.headers, func(name string, _ any) bool { return strings.HasPrefix(name, "lanebus-") })
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got  %+v\nwant %+v", got, want)
		}
	})
}

func structuredBySDK(t *testing.T) frame {
	e := event.New()
	e.SetID("e-1")
	e.SetType(placed.Name)
	e.SetSource("/sales")
	e.SetTime(occurred)
	e.SetSubject("soup")
	for name, value := range map[string]any{"partitionkey": "o-1", "schemaversion": 2, "correlationid": "request-1", "causationid": "command-1"} {
		e.SetExtension(name, value)
	}
	must(t, e.SetData(event.ApplicationJSON, order{"o-1"}))
	body, err := json.Marshal(e)
	must(t, err)
	return frame{contentType: event.ApplicationCloudEventsJSON, body: string(body)}
}

func TestStrangersEventsAreReadInEveryMode(t *testing.T) {
	eachBroker(t, func(t *testing.T, broker testenv.Broker, b *bus.Bus) {
		topic := ordersTopic(t)
		arrivals, other := listen(t, b, topic), newStranger(t, broker, topic.Name)
		binary := func(prefix string) frame {
			return frame{contentType: "application/json", headers: attributes(prefix), body: `{"order":"o-1"}`}
		}
		modes := map[string]frame{"structured": structuredBySDK(t), "Kafka's prefix": binary("ce_")}
		if !broker.Log {
			typed := binary("cloudEvents_")
			typed.headers["cloudEvents_time"], typed.headers["cloudEvents_schemaversion"] = occurred, int64(2)
			modes["AMQP's prefix"], modes["older prefix"], modes["AMQP's types"] = binary("cloudEvents_"), binary("cloudEvents:"), typed
		}
		for mode, f := range modes {
			other.send(f)
			m := receive(t, arrivals)
			m.Time = m.Time.UTC()
			want := handler.Message[order]{Data: order{"o-1"}, Meta: handler.Meta{
				ID: "e-1", Topic: topic.Name, Subscription: "ours", Key: "o-1", Type: placed.Name, Source: "/sales", Time: occurred, Attempt: 1,
				ContentType: "application/json", SchemaVersion: 2, CorrelationID: "request-1", CausationID: "command-1",
				Headers: map[string]string{"ce_subject": "soup"},
			}}
			if !reflect.DeepEqual(m, want) {
				t.Errorf("%s:\ngot  %+v\nwant %+v", mode, m, want)
			}
		}
	})
}

func TestMessageWithNoEnvelopeIsStillHandled(t *testing.T) {
	eachBroker(t, func(t *testing.T, broker testenv.Broker, b *bus.Bus) {
		topic := ordersTopic(t)
		topic.Codec = events.Type[order]{Name: placed.Name}
		arrivals := listen(t, b, topic)
		newStranger(t, broker, topic.Name).send(frame{body: `{"order":"o-1"}`})
		if m := receive(t, arrivals); m.Data.ID != "o-1" || m.Type != "" {
			t.Fatalf("got %+v", m)
		}
	})
}

func TestCorrelationPassesDirectlyAndThroughTheOutbox(t *testing.T) {
	eachBroker(t, func(t *testing.T, _ testenv.Broker, b *bus.Bus) {
		db, err := sql.Open("pgx", testenv.Postgres(t))
		must(t, err)
		t.Cleanup(func() { must(t, db.Close()) })
		box, err := sqloutbox.New(t.Context(), db, nil)
		must(t, err)
		inBackground(t, func(ctx context.Context) error { return box.Relay(ctx, b) })

		first, second, third := ordersTopic(t), ordersTopic(t), ordersTopic(t)
		again := func(m handler.Message[order]) handler.Message[order] {
			return handler.Message[order]{Meta: handler.Meta{ID: "re-" + m.ID}, Data: m.Data}
		}
		must(t, first.Subscribe(t.Context(), b, "direct", func(ctx context.Context, m handler.Message[order]) error {
			return second.PublishMessages(ctx, b, again(m))
		}, nil))
		must(t, second.Subscribe(t.Context(), b, "outboxed", func(ctx context.Context, m handler.Message[order]) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			return errors.Join(third.PublishMessages(ctx, box.Tx(tx), again(m)), tx.Commit())
		}, nil))
		direct, relayed := listen(t, b, second), listen(t, b, third)

		must(t, first.PublishMessages(t.Context(), b, handler.Message[order]{Meta: handler.Meta{ID: "root"}, Data: order{"o-1"}}))
		for cause, m := range map[string]handler.Message[order]{"root": receive(t, direct), "re-root": receive(t, relayed)} {
			if m.CorrelationID != "root" || m.Headers["correlation_id"] != "root" || m.CausationID != cause || m.Source != "/sales" || m.SchemaVersion != 2 {
				t.Errorf("the message caused by %s is %+v", cause, m.Meta)
			}
		}
	})
}

func TestEmptyProtobufEventIsNoTombstone(t *testing.T) {
	eachBroker(t, func(t *testing.T, _ testenv.Broker, b *bus.Bus) {
		noted := events.Type[*wrapperspb.StringValue]{Name: "sales.order.OrderNoted", Codec: protobuf.Codec[*wrapperspb.StringValue]{}}
		topic := bus.Topic[any]{Name: testenv.Name(t), Partitions: 1, Key: func(any) string { return "o-1" }, Codec: events.Union[any](placed, noted)}
		notes := make(chan handler.Message[*wrapperspb.StringValue], 2)
		must(t, events.Subscribe(t.Context(), b, topic, "ours", events.Router{Routes: []events.Route{events.On(noted, into(notes))}, Other: events.SkipUnknown}, nil))
		must(t, topic.Publish(t.Context(), b, wrapperspb.String(""), order{"o-1"}, wrapperspb.String("no salt")))
		for _, want := range []string{"", "no salt"} {
			if m := receive(t, notes); m.Data.GetValue() != want || m.ContentType != "application/protobuf" {
				t.Fatalf("got %+v, want %q", m, want)
			}
		}
	})
}
