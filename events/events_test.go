package events_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/events"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type outcome struct {
	stats bus.Stats
	dead  []string // the errors
}

// deliver runs msgs, which share a key, through the subscription "sub" of Orders.
func deliver(t *testing.T, subscribe func(context.Context, *bus.Bus) error, msgs ...transports.Message) (got outcome) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, broker := t.Context(), memory.New(nil)
		b, err := bus.New(broker, &bus.Options{Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		if err := errors.Join(subscribe(ctx, b), b.Publish(ctx, msgs...)); err != nil {
			t.Fatal(err)
		}
		running, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		err = errors.Join(b.Run(running), broker.WalkDeadLetters(ctx, transports.Subscription{Topic: Orders.Name, Name: "sub"},
			func(m transports.Message) (transports.DeadLetterAction, error) {
				got.dead = append(got.dead, m.Headers[transports.HeaderDeadError])
				return transports.Keep, nil
			}))
		if err != nil {
			t.Fatal(err)
		}
		got.stats = b.Stats()[0]
	})
	return got
}

func routed(router events.Router) func(context.Context, *bus.Bus) error {
	return func(ctx context.Context, b *bus.Bus) error {
		return events.Subscribe(ctx, b, Orders, "sub", router, &bus.SubscribeOptions{Tombstones: true})
	}
}

func event(name, version, body string) transports.Message {
	m := transports.Message{Topic: Orders.Name, Key: "o-1", Body: []byte(body), Headers: map[string]string{}}
	if name != "" {
		m.Headers["ce_specversion"], m.Headers["ce_type"] = "1.0", name
	}
	if version != "" {
		m.Headers["ce_schemaversion"] = version
	}
	return m
}

func note[T any](seen *[]string) handler.Func[T] {
	return func(_ context.Context, m handler.Message[T]) error {
		*seen = append(*seen, fmt.Sprint(m.Data))
		return nil
	}
}

func wantTexts(t *testing.T, got []string, parts ...string) {
	t.Helper()
	if !slices.EqualFunc(got, parts, strings.Contains) {
		t.Fatalf("got %q, want %q", got, parts)
	}
}

func TestTypesOfOneKeyWaitForEachOther(t *testing.T) {
	var seen []string
	flaky := func(ctx context.Context, m handler.Message[OrderPlaced]) error {
		if m.Attempt < 3 {
			return errors.New("not yet")
		}
		return note[OrderPlaced](&seen)(ctx, m)
	}
	deliver(t, routed(events.Router{Routes: []events.Route{events.On(Placed, flaky), events.On(Paid, note[OrderPaid](&seen))}}),
		event(Placed.Name, "", `{"order":"placed"}`), event(Paid.Name, "1", `{"order":"paid"}`))
	wantTexts(t, seen, "placed", "paid")
}

func TestWhatNoRouteTakes(t *testing.T) {
	msgs := []transports.Message{
		event("sales.order.OrderLost", "9", "not even JSON"),
		event("", "", `{"order":"bare"}`),
		{Topic: Orders.Name, Key: "o-1", Tombstone: true, Headers: event(Paid.Name, "", "").Headers},
		event(Paid.Name, "", `{"order":"paid"}`),
	}
	var seen []string
	router := events.Router{Routes: []events.Route{events.On(Paid, note[OrderPaid](&seen))}}
	got := deliver(t, routed(router), msgs...)
	wantTexts(t, got.dead, `unknown event type "sales.order.OrderLost"`, "no event type", "tombstone")

	router.Other = events.SkipUnknown
	got = deliver(t, routed(router), msgs...)
	wantTexts(t, got.dead, "no event type")
	wantTexts(t, seen, "paid", "paid")
	if s := got.stats; s.Ignored != 2 || s.Handled != 1 || s.Retried != 0 {
		t.Fatalf("the counts are %+v", s)
	}
}

func TestUnionHandsOneHandlerEveryType(t *testing.T) {
	var seen []string
	got := deliver(t, func(ctx context.Context, b *bus.Bus) error {
		return Orders.Subscribe(ctx, b, "sub", func(_ context.Context, m handler.Message[OrderEvent]) error {
			seen = append(seen, fmt.Sprintf("%T", m.Data))
			return nil
		}, nil)
	}, event(Placed.Name, "", `{}`), event("other", "", `{}`), event(Paid.Name, "2", `{}`), event(Paid.Name, "", `{}`))
	wantTexts(t, seen, "OrderPlaced", "OrderPaid")
	wantTexts(t, got.dead, "unknown event type", "knows up to 1")
}

func TestUnionRefusesToPublishAStranger(t *testing.T) {
	sent := bus.PublisherFunc(func(context.Context, ...transports.Message) error { return errors.New("it was sent") })
	if err := Orders.Publish(t.Context(), sent, OrderPaid{}, &OrderPaid{}); !errors.Is(err, bus.ErrInvalid) || !strings.Contains(err.Error(), "*events_test.OrderPaid") {
		t.Fatalf("got %v", err)
	}
}

func TestUpcastersReadEachDeclaredVersionAndNoOther(t *testing.T) {
	outages := 7 // more than the attempts allowed
	v2 := events.Type[int]{Version: 2}
	v4 := events.Type[string]{Version: 4, Older: events.Upcast(v2, func(n int) (string, error) {
		if n < 0 {
			return "", errors.New("negative")
		}
		if outages--; outages >= 0 {
			return "", handler.Unavailable(nil)
		}
		return fmt.Sprint("#", n), nil
	})}
	v5 := events.Type[[]string]{Name: "t", Version: 5, Older: events.Upcast(v4, func(s string) ([]string, error) { return []string{s}, nil })}
	var seen []string
	got := deliver(t, routed(events.Router{Routes: []events.Route{events.On(v5, note[[]string](&seen))}}),
		event("t", "2", `7`), event("t", "4", `"four"`), event("t", "5", `["five"]`),
		event("t", "", `1`), event("t", "3", `3`), event("t", "6", `["six"]`), event("t", "5.1", `["five"]`),
		event("t", "2", `-1`), event("t", "4", `4`), event("t", "5", `null`))
	wantTexts(t, seen, "[#7]", "[four]", "[five]")
	wantTexts(t, got.dead, "version 1: no upcaster", "version 3: no upcaster", "version 6, and this consumer knows up to 5", "not a whole number",
		"upcast from version 2: negative", "version 4: json", "null")
	if got.stats.Retried != 0 {
		t.Fatalf("%d attempts were spent on what cannot be read", got.stats.Retried)
	}
}

func TestTypeAsATopicsCodec(t *testing.T) {
	paid := events.Type[OrderPaid]{Name: "paid", Version: 3}
	meta := handler.Meta{Type: "forwarded", SchemaVersion: 1}
	body, err := paid.Encode(&meta, OrderPaid{Order: "o-1"})
	if err != nil || meta.Type != "paid" || meta.SchemaVersion != 3 || meta.ContentType != "application/json" {
		t.Fatalf("got %+v, %v", meta, err)
	}
	if got, err := Paid.Decode(handler.Meta{}, body); err != nil || got.Order != "o-1" {
		t.Errorf("with no envelope: got %v, %v", got, err)
	}
	if got, err := Paid.Decode(handler.Meta{Type: Placed.Name}, body); err == nil {
		t.Errorf("another type was read as %v", got)
	}
}

func TestFaultyRoutesAreAllReportedAtSubscribe(t *testing.T) {
	h := note[int](nil)
	same := func(n int) (int, error) { return n, nil }
	err := events.Subscribe(t.Context(), nil, Orders, "sub", events.Router{Routes: []events.Route{
		{},
		events.On(events.Type[int]{}, h),
		events.On(events.Type[int]{Name: "a"}, nil),
		events.On(events.Type[int]{Name: "b", Version: -1}, h),
		events.On(events.Type[int]{Name: "c", Older: events.Upcast(events.Type[int]{}, same)}, h),
		events.On(events.Type[int]{Name: "d", Version: 2, Older: events.Upcast(events.Type[int]{Name: "e"}, same)}, h),
		events.On(events.Type[int]{Name: "f", Version: 2, Older: events.Upcast[int, int](events.Type[int]{}, nil)}, h),
		events.On(events.Type[int]{Name: "g"}, h), events.On(events.Type[int]{Name: "g"}, h),
	}}, nil)
	wantTexts(t, strings.Split(fmt.Sprint(err), "\n"),
		"zero value", "Name is empty", `"a" is nil`, "Version is -1", "want a lower one", `named "e"`, "upcasts version 1 is nil", "two routes")
	wantTexts(t, []string{fmt.Sprint(events.Subscribe(t.Context(), nil, Orders, "sub", events.Router{}, nil))}, "Routes is empty")
}

func TestFaultyUnionPanics(t *testing.T) {
	for want, types := range map[string][]events.AnyType{
		"no types":           nil,
		"is nil":             {nil},
		"does not implement": {events.Type[int]{Name: "n"}},
		"concrete":           {events.Type[OrderEvent]{Name: "n"}},
		"listed twice":       {Paid, events.Type[OrderPlaced]{Name: Paid.Name}},
		"tell them apart":    {Paid, events.Type[OrderPaid]{Name: "n"}},
	} {
		t.Run(want, func(t *testing.T) {
			defer func() { wantTexts(t, []string{fmt.Sprint(recover())}, want) }()
			events.Union[OrderEvent](types...)
		})
	}
}
