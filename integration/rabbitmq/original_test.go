package rabbitmq_test

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

// peek returns a queue's first message as it was published, less a dead letter's
// own headers and the queue's counters, and leaves it in the queue.
func peek(t *testing.T, url, queue string) amqp.Publishing {
	t.Helper()
	ch := rawChannel(t, url)
	d := rawGet(t, ch, queue)
	must(t, ch.Close())
	maps.DeleteFunc(d.Headers, func(name string, _ any) bool {
		return strings.HasPrefix(name, transports.HeaderDeadPrefix) || name == "x-delivery-count" || name == "x-acquired-count"
	})
	return amqp.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration,
		MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
}

// refuseOne dead-letters the next message of sub, and returns what its handler saw.
func refuseOne(t *testing.T, url string, sub transports.Subscription, marshaler rabbitmq.Marshaler) (seen handler.Meta) {
	t.Helper()
	m := join(t, connect(t, url, &rabbitmq.Options{Marshaler: marshaler}), bus.Topic[[]byte]{Name: sub.Topic},
		func(_ context.Context, m handler.Message[[]byte]) error {
			seen = m.Meta
			return handler.Permanent(errors.New("no"))
		}, nil)
	testenv.Eventually(t, "the dead letter", func() error { return unless(m.Stats()[0].DeadLettered == 1, "there is none") })
	m.stop()
	return seen
}

// sealing cannot read what it did not write.
type sealing struct{ watermillamqp.DefaultMarshaler }

func (s sealing) Marshal(msg *message.Message) (amqp.Publishing, error) {
	msg.Payload = append([]byte("sealed:"), msg.Payload...)
	return s.DefaultMarshaler.Marshal(msg)
}

func (s sealing) Unmarshal(d amqp.Delivery) (_ *message.Message, err error) {
	var sealed bool
	if d.Body, sealed = bytes.CutPrefix(d.Body, []byte("sealed:")); !sealed {
		return nil, errors.New("it is not sealed")
	}
	return s.DefaultMarshaler.Unmarshal(d)
}

func TestDeadLetterAndRedriveKeepAllThatTheOriginalHad(t *testing.T) {
	t.Parallel()
	url, at := testenv.RabbitMQ(t), time.Unix(1_580_000_000, 0)
	typed := amqp.Publishing{
		ContentType: "application/json", ContentEncoding: "gzip", Priority: 7, CorrelationId: "request-1", ReplyTo: "answers",
		MessageId: "theirs", Timestamp: at, Type: "order.paid", UserId: parse(t, url).User.Username(), AppId: "shop",
		Headers: amqp.Table{
			"int": int32(-32), "long": int64(1) << 60, "float": float32(1.5), "decimal": amqp.Decimal{Scale: 2, Value: 1999},
			"bool": true, "bytes": []byte{0, 0xff}, "time": at, "void": nil, "": "nameless", "\xff": "odd",
			"nested":       amqp.Table{"list": []any{int16(1), "two", amqp.Table{"deep": false}}},
			"x-death":      []any{amqp.Table{"count": int64(3), "queue": "q", "reason": "expired", "time": at}},
			"content-type": "text/plain", "x-first-death-queue": "q", transports.HeaderTime: "soon",
		},
	}
	for name, test := range map[string]struct {
		sent      amqp.Publishing
		marshaler rabbitmq.Marshaler
	}{
		"properties and types": {sent: typed},
		"with a marshaler":     {typed, watermillamqp.DefaultMarshaler{MessageUUIDHeaderKey: "team-id"}},
		"unreadable":           {amqp.Publishing{Headers: amqp.Table{transports.HeaderID: "1"}}, sealing{}},
		"a changed body":       {amqp.Publishing{AppId: "shop", Body: []byte("sealed:body"), Headers: amqp.Table{transports.HeaderID: "1"}}, sealing{}},
		"Kafka's spelling":     {sent: amqp.Publishing{Headers: amqp.Table{transports.HeaderID: "1", "ce_specversion": "1.0", "ce_type": "t"}}},
		"one property":         {sent: amqp.Publishing{AppId: "shop", Headers: amqp.Table{transports.HeaderID: "1"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			operator, want := connect(t, url, nil), test.sent // with no marshaler, as the command has none
			if want.DeliveryMode = amqp.Persistent; want.Body == nil {
				want.Body = []byte("body")
			}
			sub := declared(t, operator, 1)
			rawPublish(t, rawChannel(t, url), sub.Topic, "", want)
			for round := range 2 {
				refuseOne(t, url, sub, test.marshaler)
				if got := peek(t, url, sub.DeadLetters()); !reflect.DeepEqual(got, want) {
					t.Fatalf("dead letter %d is\n%+v, want\n%+v", round, got, want)
				}
				must(t, operator.WalkDeadLetters(t.Context(), sub, always(transports.Redrive)))
				if got := peek(t, url, queueOf(sub, "0")); !reflect.DeepEqual(got, want) {
					t.Fatalf("redrive %d is\n%+v, want\n%+v", round, got, want)
				}
			}
		})
	}
}

// otherUser returns address with the login of a new user, who has all rights there.
func otherUser(t *testing.T, address string) *url.URL {
	t.Helper()
	u, name := parse(t, address), testenv.Name(t)
	err := servers.Manage(t.Context(), address, http.MethodPut, "/api/users/"+name, `{"password":"`+servers.Password+`","tags":""}`)
	if errors.Is(err, servers.ErrNotLaunched) {
		servers.LeaveOut(t, "the management API is not known")
	}
	must(t, err)
	t.Cleanup(func() {
		must(t, servers.Manage(context.Background(), address, http.MethodDelete, "/api/users/"+name, ""))
	})
	must(t, servers.Manage(t.Context(), address, http.MethodPut, "/api/permissions"+u.Path+"/"+name, `{"configure":".*","write":".*","read":".*"}`))
	u.User = url.UserPassword(name, servers.Password)
	return u
}

func TestWhatTheBrokerWouldActOnIsKeptInHeaders(t *testing.T) {
	t.Parallel()
	address := testenv.RabbitMQ(t)
	operator, sender := connect(t, address, nil), otherUser(t, address)
	sub, bystander := declared(t, operator, 1), declared(t, operator, 1)
	routes := []any{queueOf(bystander, "0")}
	rawPublish(t, rawChannel(t, sender.String()), sub.Topic, "", amqp.Publishing{
		Expiration: "600000", UserId: sender.User.Username(), Headers: amqp.Table{"CC": routes, "BCC": routes}, Body: []byte("body"),
	})
	want := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte("body"), Headers: amqp.Table{
		"lanebus-raw-expiration": "600000", "lanebus-raw-user-id": sender.User.Username(), "lanebus-raw-CC": routes,
	}}
	first := refuseOne(t, address, sub, nil)
	if got := peek(t, address, sub.DeadLetters()); !reflect.DeepEqual(got, want) {
		t.Errorf("the dead letter is\n%+v, want\n%+v", got, want)
	}
	must(t, operator.WalkDeadLetters(t.Context(), sub, always(transports.Redrive)))
	if got := peek(t, address, queueOf(sub, "0")); !reflect.DeepEqual(got, want) {
		t.Errorf("the redrive is\n%+v, want\n%+v", got, want)
	}
	if again := refuseOne(t, address, sub, nil); !reflect.DeepEqual(again, first) {
		t.Errorf("the handler first saw %+v, and then %+v", first, again)
	}
	awaitWaiting(t, operator, bystander, 0)
}

func TestCorrelationIDComesFromThePropertyUnlessAHeaderHasOne(t *testing.T) {
	t.Parallel()
	address := testenv.RabbitMQ(t)
	topic, ch := testenv.Name(t), rawChannel(t, address)
	_, got := collect(t, connect(t, address, nil), topic, nil)
	for want, headers := range map[string]amqp.Table{
		"property":  nil,
		"watermill": {"correlation_id": "watermill"},
		"event":     {"cloudEvents_specversion": "1.0", "cloudEvents_correlationid": "event"},
		"old event": {"cloudEvents:specversion": "1.0", "cloudEvents:correlationid": "old event"},
	} {
		rawPublish(t, ch, topic, "", amqp.Publishing{CorrelationId: "property", ReplyTo: "answers", Expiration: "600000", Headers: headers})
		m := next(t, got)
		if delete(m.Headers, "correlation_id"); m.CorrelationID != want || len(m.Headers) > 0 {
			t.Errorf("got correlation %q and headers %q, want %q and none", m.CorrelationID, m.Headers, want)
		}
	}
}

func TestLettersWithPrioritiesAreListedOldestFirst(t *testing.T) {
	t.Parallel()
	address := testenv.RabbitMQ(t)
	operator, ch := connect(t, address, nil), rawChannel(t, address)
	sub := declared(t, operator, 1)
	m := join(t, connect(t, address, nil), bus.Topic[[]byte]{Name: sub.Topic}, refuseAll, nil)
	var want []transports.Message
	for i, priority := range []uint8{0, 9, 1, 9, 9, 9, 0, 5, 0, 7} {
		want = append(want, transports.Message{ID: strconv.Itoa(i)})
		rawPublish(t, ch, sub.Topic, "", amqp.Publishing{MessageId: want[i].ID, Priority: priority})
		testenv.Eventually(t, "the dead letter", func() error { return unless(m.Stats()[0].DeadLettered > int64(i), "there is none") })
		if i == 6 || i == 9 {
			wantIDs(t, list(t, operator, sub), want)
		}
	}
}
