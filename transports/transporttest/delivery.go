package transporttest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

func deadLetterKeepsTheMessageAndSaysWhy(r *rig) {
	b, handled := r.open(), r.newLedger()
	r.must(r.topic.Subscribe(r.ctx, b, "sub", handled.after(func(_ context.Context, m handler.Message[note]) error {
		if m.Data.Seq == 0 {
			return errors.New("no good" + strings.Repeat("!", 1<<20))
		}
		return nil
	}), &bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 3, Delay: time.Millisecond}}))
	raw := bus.Topic[[]byte]{Name: r.topic.Name}
	other := collect(r, b, raw, "other", nil)
	letters := collect(r, b, bus.Topic[[]byte]{Name: "sub." + r.topic.Name + ".dlq"}, "watch", nil)

	failing := `{"key":"k"}` + strings.Repeat(" ", transports.MaxBodyBytes-11)
	cases := []struct{ id, body, cause, attempts string }{
		{"failing", failing, "no good", "3"},
		{"garbage", "\xff{", "decode", "1"},
		{"null", "null", "null", "1"},
		{"empty", "", "decode", "1"},
	}
	for _, c := range cases {
		meta := handler.Meta{ID: c.id, Key: "k", Headers: map[string]string{"mine": strings.Repeat("v", transports.MaxHeaderBytes-4)}}
		r.must(raw.PublishMessages(r.ctx, b, handler.Message[[]byte]{Meta: meta, Data: []byte(c.body)}))
	}
	r.send(b, "k")
	r.run(b)

	for _, c := range cases {
		m := receive(r, "a dead letter", letters)
		if m.ID != c.id || m.Key != "k" || string(m.Data) != c.body || len(m.Headers["mine"]) != transports.MaxHeaderBytes-4 {
			r.Fatalf("dead letter %q with key %q and %d bytes, want %q intact", m.ID, m.Key, len(m.Data), c.id)
		}
		_, timeErr := time.Parse(time.RFC3339Nano, m.Headers[transports.HeaderDeadTime])
		if cause := m.Headers[transports.HeaderDeadError]; !strings.Contains(cause, c.cause) || len(cause) > 4096 || timeErr != nil ||
			m.Headers[transports.HeaderDeadAttempts] != c.attempts ||
			m.Headers[transports.HeaderDeadTopic] != r.topic.Name || m.Headers[transports.HeaderDeadSubscription] != "sub" {
			r.Errorf("dead letter %q has headers %.60q", c.id, m.Headers)
		}
		if m := receive(r, "the other subscription's copy", other); m.ID != c.id {
			r.Errorf("the other subscription got %q, want %q", m.ID, c.id)
		}
	}
	handled.wantOnceInOrder()
}

func tombstonesReachOnlyThoseWhoAsk(r *rig) {
	b := r.open()
	plain := collect(r, b, r.topic, "plain", nil)
	asking := collect(r, b, r.topic, "asking", &bus.SubscribeOptions{Tombstones: true})
	r.must(r.topic.Delete(r.ctx, b, "k"))
	r.send(b, "k")
	r.run(b)

	if m := receive(r, "the tombstone", asking); !m.Tombstone || m.Key != "k" {
		r.Errorf("first came %+v, want the tombstone of k", m)
	}
	for _, got := range []<-chan handler.Message[note]{asking, plain} {
		if m := receive(r, "the message behind the tombstone", got); m.Tombstone || m.Data.Seq != 1 {
			r.Errorf("got %+v, want note 1", m)
		}
	}
	if stats := b.Stats()[0]; stats.Tombstones != 1 || stats.DeadLettered != 0 {
		r.Errorf("got %+v, want one tombstone counted", stats)
	}
}

// replaceable lets a test close a transport under a running bus and put a new one in.
type replaceable struct {
	mu      sync.Mutex
	current transports.Transport
}

func (t *replaceable) get() transports.Transport {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current
}

func (t *replaceable) set(next transports.Transport) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.current = next
}

func (t *replaceable) Declare(ctx context.Context, sub transports.Subscription) error {
	return t.get().Declare(ctx, sub)
}

func (t *replaceable) Publish(ctx context.Context, msgs []transports.Message) error {
	return t.get().Publish(ctx, msgs)
}

func (t *replaceable) Consume(ctx context.Context, sub transports.Subscription, m transports.Member) error {
	return t.get().Consume(ctx, sub, m)
}

func (t *replaceable) DeadLetter(ctx context.Context, sub transports.Subscription, msg transports.Message) error {
	return t.get().DeadLetter(ctx, sub, msg)
}

func (t *replaceable) Close() error { return t.get().Close() }

func unfinishedMessageSurvivesALostConnection(r *rig) {
	r.topic.Partitions = 1
	link := &replaceable{current: r.broker.Open(r.T)}
	b, handled := r.over(link), r.newLedger()
	holding, cancelled := make(chan struct{}), make(chan struct{})
	var tries atomic.Int32
	r.must(r.topic.Subscribe(r.ctx, b, "sub", func(ctx context.Context, m handler.Message[note]) error {
		if m.Key != "held" || tries.Add(1) > 1 {
			return handled.accept(ctx, m)
		}
		close(holding)
		<-ctx.Done()
		close(cancelled)
		return nil // too late to count
	}, nil))
	later := numberedKeys(99)
	r.send(b, slices.Concat([]string{"held", "held"}, later)...)
	r.run(b)
	receive(r, "the held message", holding)
	handled.await(later...)
	r.must(b.Health(r.ctx))

	r.must(link.Close())
	receive(r, "the handler's context to end", cancelled)
	r.poll("Health to report the outage", func() bool { return b.Health(r.ctx) != nil })

	link.set(r.broker.Open(r.T))
	handled.await()
	if got := handled.of("held"); !slices.Equal(got, []int{1, 2}) {
		r.Errorf("the held key was handled as %v, want [1 2]", got)
	}
	r.poll("Health to recover", func() bool { return b.Health(r.ctx) == nil })
}
