package events_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
	"github.com/lanebus/lanebus/transports"
)

func TestEventWithNoDataAndNoKeyIsHandled(t *testing.T) {
	eachBroker(t, func(t *testing.T, broker testenv.Broker, b *bus.Bus) {
		topic := bus.Topic[[]byte]{Name: testenv.Name(t), Partitions: 1}
		arrivals := make(chan handler.Message[[]byte], 10)
		must(t, topic.Subscribe(t.Context(), b, "ours", into(arrivals), &bus.SubscribeOptions{ListenerCount: 1}))
		other := newStranger(t, broker, topic.Name)
		for _, f := range []frame{
			{null: true, headers: attributes("ce_")},
			{null: true, headers: attributes("cloudEvents_")},
			{null: true, headers: attributes("cloudEvents:")},
			{contentType: "application/cloudevents+json", body: `{"specversion":"1.0","id":"e-1","source":"/s","type":"` + placed.Name + `"}`},
		} {
			other.send(f)
			testenv.Eventually(t, "the event", func() error {
				if len(arrivals) == 0 && b.Stats()[0].Tombstones == 0 {
					return errors.New("it has not arrived")
				}
				return nil
			})
			if len(arrivals) == 0 {
				t.Fatalf("%+v was skipped as a tombstone", f)
			}
			if m := <-arrivals; m.Type != placed.Name || m.Tombstone || len(m.Data) > 0 {
				t.Errorf("got %+v", m)
			}
		}

		// In structured mode the body is the envelope, so none is a broken event.
		other.send(frame{null: true, contentType: "application/cloudevents+json"})
		testenv.Eventually(t, "the dead letter", func() error {
			if stats := b.Stats()[0]; stats.DeadLettered != 1 {
				return fmt.Errorf("%+v", stats)
			}
			return nil
		})
	})
}

// oddFrames break each limit on publishing. Their bodies name them.
func oddFrames() (frames []frame) {
	event := func(name, value string) map[string]any {
		headers := attributes("ce_")
		headers["ce_"+name] = value
		return headers
	}
	many := map[string]any{}
	for i := range 300 {
		many[strconv.Itoa(i)] = "v"
	}
	for name, headers := range map[string]map[string]any{
		"odd names":        {"": "a", "\xff": "b", "a\x00b": "c", strings.Repeat("n", 250): "d"},
		"reserved names":   {"lanebus-later": "a", "lanebus-raw-thing": "b"},
		"many headers":     many,
		"large header":     {"large": strings.Repeat("v", 40_000)},
		"long ID":          {transports.HeaderID: strings.Repeat("i", 2000)},
		"binary ID":        {transports.HeaderID: "\xff\x00"},
		"long event ID":    event("id", strings.Repeat("i", 300)),
		"long key":         event("partitionkey", strings.Repeat("k", 2000)),
		"long correlation": {"correlation_id": strings.Repeat("c", 20_000)},
		"long causation":   event("causationid", strings.Repeat("\xff", 40_000)),
		"long source":      event("source", strings.Repeat("s", 40_000)),
		"early time":       event("time", "1969-07-20T20:17:40Z"),
		"late time":        {transports.HeaderTime: "9999-01-01T00:00:00Z"},
	} {
		headers["tenant"] = "north"
		frames = append(frames, frame{contentType: "text/plain", headers: headers, body: name})
	}
	return frames
}

func TestWhateverAHandlerReceivesItCanPublishAgain(t *testing.T) {
	eachBroker(t, func(t *testing.T, broker testenv.Broker, b *bus.Bus) {
		db, err := sql.Open("pgx", testenv.Postgres(t))
		must(t, err)
		t.Cleanup(func() { must(t, db.Close()) })
		box, err := sqloutbox.New(t.Context(), db, nil)
		must(t, err)
		inBackground(t, func(ctx context.Context) error { return box.Relay(ctx, b) })

		in, out := bus.Topic[[]byte]{Name: testenv.Name(t), Partitions: 1}, bus.Topic[[]byte]{Name: testenv.Name(t), Partitions: 1}
		arrivals, outcomes := listen(t, b, out), make(chan error, 100)
		forward := func(ctx context.Context, m handler.Message[[]byte]) error {
			parts := handler.Message[[]byte]{Data: m.Data, Meta: handler.Meta{
				ID: "re-" + m.ID, Key: m.Key, Headers: m.Headers, Time: m.Time, CorrelationID: m.CorrelationID,
			}}
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			return errors.Join(out.PublishMessages(ctx, b, m, parts), out.PublishMessages(ctx, box.Tx(tx), m, parts), tx.Commit())
		}
		must(t, in.Subscribe(t.Context(), b, "forward", func(ctx context.Context, m handler.Message[[]byte]) error {
			err := forward(ctx, m)
			if err != nil {
				err = fmt.Errorf("%s: %.200s", m.Data, err.Error())
			}
			outcomes <- err
			return nil
		}, &bus.SubscribeOptions{ListenerCount: 1}))

		other, frames := newStranger(t, broker, in.Name), oddFrames()
		var refusals error
		for _, f := range frames {
			other.send(f)
			refusals = errors.Join(refusals, receive(t, outcomes))
		}
		must(t, refusals)
		copies := map[string]int{}
		for range 4 * len(frames) {
			m := receive(t, arrivals)
			folded, err := url.ParseQuery(m.Headers["foreign-headers"])
			must(t, err)
			if string(m.Data) == "many headers" && len(m.Headers)+len(folded) < 300 {
				t.Errorf("of 300 headers, %d are left and %d folded", len(m.Headers), len(folded))
			}
			if copies[string(m.Data)]++; m.Headers["tenant"]+folded.Get("tenant") != "north" {
				t.Errorf("%s lost a sound header", m.Data)
			}
			if string(m.Data) == "early time" && m.Type != "" && !m.Time.Equal(time.Date(1969, 7, 20, 20, 17, 40, 0, time.UTC)) {
				t.Errorf("the event's time became %v", m.Time)
			}
		}
		for _, f := range frames {
			if copies[f.body] != 4 {
				t.Errorf("%s arrived %d times, want 4", f.body, copies[f.body])
			}
		}
	})
}
