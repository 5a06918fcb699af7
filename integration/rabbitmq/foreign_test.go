package rabbitmq_test

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

func TestEveryHeaderTypeReachesTheHandlerAsText(t *testing.T) {
	t.Parallel()
	at := time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC)
	sent := amqp.Table{
		"bool": true, "byte": byte(200), "int8": int8(-8), "int16": int16(-16), "int32": int32(-32), "int64": int64(-64),
		"uint16": uint16(16), "uint32": uint32(32), "float32": float32(1.5), "float64": 2.25, "decimal": amqp.Decimal{Scale: 2, Value: 1999},
		"string": "text", "bytes": []byte{0, 0xff}, "time": at, "void": nil, "array": []any{int32(1), "two"},
		"table": amqp.Table{"in": amqp.Table{"deep": false}}, "CC": []any{"elsewhere"},
		"x-death": []any{amqp.Table{"count": int64(1), "queue": "q", "reason": "expired", "time": at, "exchange": "e", "routing-keys": []any{"k"}}},
	}
	want := map[string]string{
		"bool": "true", "byte": "200", "int8": "-8", "int16": "-16", "int32": "-32", "int64": "-64",
		"uint16": "16", "uint32": "32", "float32": "1.5", "float64": "2.25", "decimal": "19.99",
		"string": "text", "bytes": "\x00\xff", "time": "2020-02-03T04:05:06Z", "void": "", "array": `[1,"two"]`,
		"table": `{"in":{"deep":false}}`, "CC": `["elsewhere"]`,
		"x-death": `[{"count":1,"exchange":"e","queue":"q","reason":"expired","routing-keys":["k"],"time":"2020-02-03T04:05:06Z"}]`,
	}
	url := testenv.RabbitMQ(t)
	for name, marshaler := range map[string]rabbitmq.Marshaler{"built in": nil, "Watermill's": watermillamqp.DefaultMarshaler{}} {
		t.Run(name, func(t *testing.T) {
			ch, sub := rawChannel(t, url), newSubscription(t, 2)
			got := make(chan handler.Meta, 1)
			join(t, connect(t, url, &rabbitmq.Options{Marshaler: marshaler}), bus.Topic[[]byte]{Name: sub.Topic, Partitions: 2},
				func(_ context.Context, m handler.Message[[]byte]) error {
					got <- m.Meta
					return handler.Permanent(errors.New("republish it"))
				}, nil)
			rawPublish(t, ch, sub.Topic, "a.foreign.key", amqp.Publishing{Headers: sent, MessageId: "theirs", Timestamp: at})
			if m := next(t, got); m.ID != "theirs" || !m.Time.Equal(at) || !maps.Equal(m.Headers, want) {
				t.Errorf("got %+v, want headers %v", m, want)
			}
			letter := rawGet(t, ch, sub.DeadLetters()).Headers
			letter["CC"] = letter["lanebus-raw-CC"]
			for name, value := range sent {
				if at, ok := letter[name].(time.Time); ok {
					letter[name] = at.UTC()
				}
				if name != "x-death" && !reflect.DeepEqual(letter[name], value) { // its time is in the local zone
					t.Errorf("header %s of the dead letter is %#v, want %#v", name, letter[name], value)
				}
			}
		})
	}
}

func TestForeignMessageWithHugeHeadersIsDeadLetteredAndRedriven(t *testing.T) {
	t.Parallel()
	many := amqp.Table{}
	for i := range 8190 {
		many[strconv.Itoa(i)] = int64(1) << 62
	}
	url := testenv.RabbitMQ(t)
	for name, headers := range map[string]amqp.Table{
		"one that fills the frame": {"huge": strings.Repeat("h", 130_500)},
		"a key that fills it":      {transports.HeaderKey: strings.Repeat("k", 130_500)},
		"a nested one":             {"nested": []any{make([]byte, 130_500)}},
		"thousands":                many,
	} {
		t.Run(name, func(t *testing.T) {
			transport := connect(t, url, nil)
			sub := declared(t, transport, 1)
			m := join(t, connect(t, url, nil), bus.Topic[[]byte]{Name: sub.Topic}, refuseAll, nil)
			rawPublish(t, rawChannel(t, url), sub.Topic, "", amqp.Publishing{Headers: headers, MessageId: "huge", Body: []byte("intact")})
			letter := awaitLetters(t, transport, sub, 1)[0]
			if letter.ID != "huge" || string(letter.Body) != "intact" || letter.Headers["lanebus-dead-headers-cut"] == "" || letter.Headers[transports.HeaderDeadError] == "" {
				t.Errorf("got letter %q with body %q and %d headers", letter.ID, letter.Body, len(letter.Headers))
			}
			m.stop()
			must(t, transport.WalkDeadLetters(t.Context(), sub, always(transports.Redrive)))
			awaitWaiting(t, transport, sub, 1)
		})
	}
}

func TestTeamsMarshalerShapesTheWireAndTheKeyStaysOurs(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	marshaler := watermillamqp.DefaultMarshaler{
		MessageUUIDHeaderKey: "team-id", NotPersistentDeliveryMode: true,
		PostprocessPublishing: func(p amqp.Publishing) amqp.Publishing {
			p.AppId = headerOf(p.Headers, "app")
			return p
		},
	}
	transport, ch := connect(t, url, &rabbitmq.Options{Marshaler: marshaler}), rawChannel(t, url)
	topic := testenv.Name(t)
	_, got := collect(t, transport, topic, nil)
	must(t, transport.Declare(t.Context(), transports.Subscription{Topic: topic, Name: "raw", Unordered: true}))

	// The second cannot be written, and the third must not overtake it.
	msgs := []transports.Message{
		{Topic: topic, ID: "first", Key: "a", Headers: map[string]string{"app": "shop"}},
		{Topic: topic, ID: "second", Key: "b", Headers: map[string]string{"app": strings.Repeat("x", 300)}},
		{Topic: topic, ID: "third", Key: "b"},
	}
	results := transports.Results(3, transport.Publish(t.Context(), msgs))
	must(t, results[0].Err)
	wantError(t, results[1].Err, transports.ErrInvalid, "300 bytes")
	if results[2].Fate != transports.Refused || errors.Is(results[2].Err, transports.ErrInvalid) {
		t.Errorf("the message behind a refused one: %+v", results[2])
	}
	if m := next(t, got); m.ID != "first" || m.Key != "a" || !maps.Equal(m.Headers, msgs[0].Headers) {
		t.Errorf("got %+v", m.Meta)
	}
	if d := rawGet(t, ch, "raw."+topic+":all"); d.Headers["team-id"] != "first" || d.AppId != "shop" || d.DeliveryMode != amqp.Persistent {
		t.Errorf("on the wire: %+v", d)
	}
}

func headerOf(headers amqp.Table, name string) string {
	text, _ := headers[name].(string)
	return text
}
