package bus_test

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

var (
	copies = bus.Topic[[]byte]{Name: "copies"}

	checked = bus.PublisherFunc(func(_ context.Context, msgs ...transports.Message) error { return transports.Check(msgs) })
)

// receiveForeign passes a message to a handler unchecked, as another client can.
func (s *scene) receiveForeign(m transports.Message) {
	m.Topic, m.Body = steps.Name, []byte(`"a1"`)
	s.must(s.transport.Publish(s.Context(), []transports.Message{m}))
	synctest.Wait()
}

func TestReceivedValuesAreMadeToFitTheSameWayEachTime(t *testing.T) {
	m := handler.Message[[]byte]{Meta: handler.Meta{
		Subscription: "sub", ID: "\xff", Key: strings.Repeat("k", 2000), Type: "t", Time: time.Unix(1, 0),
		Headers: map[string]string{"lanebus-x": "a", "\xff": "b", "": "c", "large": strings.Repeat("v", 40_000), "tenant": "north"},
	}}
	before := maps.Clone(m.Headers)
	wire := onTheWire(t.Context(), t, copies, m)
	got := unpacked(t, wire)
	want := map[string]string{"foreign-lanebus-x": "a", "foreign-%FF": "b", "foreign-": "c", "foreign-headers-dropped": "1", "tenant": "north"}
	if !maps.Equal(got.Headers, want) || !strings.HasPrefix(got.ID, "sha256:") || got.ID != wire.ID || !strings.HasPrefix(got.Key, "sha256:") {
		t.Errorf("it arrives as %.100v", got)
	}
	if again := onTheWire(t.Context(), t, copies, m); !reflect.DeepEqual(again, wire) || !maps.Equal(m.Headers, before) {
		t.Errorf("a second publish differs, or the first changed the caller's headers: %.100v", again)
	}
	if err := copies.PublishMessages(t.Context(), checked, handler.Message[[]byte]{Meta: handler.Meta{Subscription: "sub", Tombstone: true}}); err != nil {
		t.Errorf("a tombstone with no key: %v", err)
	}
}

func TestAHandlersOwnBadValuesAreStillRefused(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{}, func(ctx context.Context, _ handler.Message[string]) error {
			for _, own := range []handler.Meta{
				{ID: strings.Repeat("m", 300)}, {Key: strings.Repeat("m", 2000)}, {Time: time.Unix(-1, 0)}, {Tombstone: true},
				{Headers: map[string]string{"lanebus-x": "own"}}, {Headers: map[string]string{"large": strings.Repeat("v", 40_000)}},
			} {
				if err := copies.PublishMessages(ctx, checked, handler.Message[[]byte]{Meta: own}); !errors.Is(err, bus.ErrInvalid) {
					s.Errorf("%.40v: got %v, want ErrInvalid", own, err)
				}
			}
			return nil
		})
		s.receiveForeign(transports.Message{ID: "m", Headers: map[string]string{"lanebus-x": "theirs"}})
		s.want("a1")
	})
}

func TestBatchHandlerCanPassOnForeignHeaders(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.must(steps.SubscribeBatch(s.Context(), s.bus, "sub", func(ctx context.Context, msgs []handler.Message[string]) error {
			s.note(msgs[0].Data)
			s.must(copies.PublishMessages(ctx, checked, handler.Message[[]byte]{Meta: handler.Meta{ID: msgs[0].ID, Headers: msgs[0].Headers}}))
			return nil
		}, bus.Batch{Size: 1}, nil))
		s.receiveForeign(transports.Message{ID: "\xff", Headers: map[string]string{"lanebus-x": "theirs"}})
		s.want("a1")
	})
}
