package bus_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/transports"
)

var parts = bus.Topic[string]{Name: "parts"}

// identities notes what an inbox would know each message by.
type identities struct {
	seen []string
	fail error // once
}

func (p *identities) Publish(_ context.Context, msgs ...transports.Message) (err error) {
	for _, m := range msgs {
		if key := m.Headers[idempotency.Header]; key != "" {
			m.ID = key
		}
		p.seen = append(p.seen, m.ID)
	}
	err, p.fail = p.fail, nil
	return err
}

func keyed(id, key string) transports.Message {
	return transports.Message{Topic: steps.Name, ID: id, Key: "a", Body: []byte(`"a1"`), Headers: map[string]string{idempotency.Header: key}}
}

func passOn(m handler.Message[string], data string) handler.Message[string] {
	return handler.Message[string]{Meta: handler.Meta{Headers: m.Headers}, Data: data}
}

func TestMessagesThatInheritAnIdentityAreToldApart(t *testing.T) {
	// Inboxes store these, so they must never change.
	const second, third, secondID = "k~rP32jUCtTwlZTBQiAhN3UQ", "k~__xBhp1KXfUX5Buh3V0I0A", "59f10183-3359-8287-8c41-bbb768d0f135"
	type message = handler.Message[string]
	for name, c := range map[string]struct {
		key     string
		publish func(ctx context.Context, to *identities, m message)
		want    []string
	}{
		"one call": {"k", func(ctx context.Context, to *identities, m message) {
			_ = parts.PublishMessages(ctx, to, passOn(m, "x"), passOn(m, "x"), passOn(m, "y"))
		}, []string{"k", second, third}},
		"bodies that differ in each attempt": {"k", func(ctx context.Context, to *identities, m message) {
			for range 3 {
				_ = parts.PublishMessages(ctx, to, passOn(m, fmt.Sprint(len(to.seen))))
			}
		}, []string{"k", second, third}},
		"one to each topic": {"k", func(ctx context.Context, to *identities, m message) {
			_ = parts.PublishMessages(ctx, to, passOn(m, "x"))
			_ = bus.Topic[string]{Name: "audit"}.PublishMessages(ctx, to, passOn(m, "x"))
		}, []string{"k", "k"}},
		"a failed publish is repeated": {"k", func(ctx context.Context, to *identities, m message) {
			to.fail = errBoom
			for _, data := range []string{"x", "y", "x"} {
				_ = parts.PublishMessages(ctx, to, passOn(m, data))
			}
		}, []string{"k", second, "k"}},
		"the handler's own key": {"k", func(ctx context.Context, to *identities, m message) {
			m.Headers[idempotency.Header] = "own"
			_ = parts.PublishMessages(ctx, to, passOn(m, "x"), passOn(m, "y"))
		}, []string{"own", "own"}},
		"to its own topic": {"k", func(ctx context.Context, to *identities, m message) {
			_ = steps.PublishMessages(ctx, to, passOn(m, "a2"))
		}, []string{second}},
		"a bridge to another broker": {"k", func(ctx context.Context, to *identities, m message) {
			_ = steps.PublishMessages(ctx, to, m)
		}, []string{"k"}},
		"the whole Meta": {"", func(ctx context.Context, to *identities, m message) {
			_ = parts.PublishMessages(ctx, to, m, m)
		}, []string{"id", secondID}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				to := &identities{}
				s.handle(bus.SubscribeOptions{}, func(ctx context.Context, m message) error {
					c.publish(ctx, to, m)
					return nil
				})
				s.must(s.bus.Publish(s.Context(), keyed("id", c.key), keyed("id", c.key)))
				s.pass(time.Second)
				s.want("a1 a1")
				if want := slices.Concat(c.want, c.want); !slices.Equal(to.seen, want) {
					s.Errorf("two deliveries published %q, want %q", to.seen, want)
				}
			})
		})
	}
}

func TestBatchHandlersMessagesAreToldApartByTheirOwnParent(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		to := &identities{}
		s.must(steps.SubscribeBatch(s.Context(), s.bus, "sub", func(ctx context.Context, batch []handler.Message[string]) error {
			for _, m := range batch {
				s.must(parts.PublishMessages(ctx, to, passOn(m, "x"), passOn(m, "y")))
			}
			return nil
		}, bus.Batch{Size: 3}, nil))
		s.must(s.bus.Publish(s.Context(), keyed("1", "k"), keyed("2", "l"), keyed("3", "k"), keyed("4", "l")))
		s.pass(time.Minute)
		if got := to.seen; len(got) != 8 || !slices.Equal(got[:4], got[4:]) || len(slices.Compact(slices.Sorted(slices.Values(got)))) != 4 {
			s.Errorf("two copies each of two messages published %q", got)
		}
	})
}
