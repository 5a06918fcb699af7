package rabbitmq_test

import (
	"context"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

// gatedMember's one window takes nothing until it is opened, and finishes nothing.
type gatedMember struct {
	transports.Member
	open    atomic.Bool
	offers  atomic.Int64
	changed chan struct{}
	taken   chan transports.Delivery
	next    int64
}

func (*gatedMember) Joined()                          {}
func (*gatedMember) Trouble(string, error)            {}
func (m *gatedMember) Own(int, int) transports.Window { return m }
func (m *gatedMember) Changed() <-chan struct{}       { return m.changed }
func (*gatedMember) Lose()                            {}

func (m *gatedMember) Offer(deliveries []transports.Delivery) int {
	if m.offers.Store(int64(len(deliveries))); !m.open.Load() {
		return 0
	}
	for _, d := range deliveries {
		m.taken <- d
		m.next = d.Position + 1
	}
	return len(deliveries)
}

func (m *gatedMember) Progress(p *transports.Progress) {
	*p = transports.Progress{Next: m.next}
	for position := int64(1); position < m.next; position++ {
		p.Unfinished = append(p.Unfinished, position)
	}
}

func (*gatedMember) Revoke() <-chan struct{} {
	drained := make(chan struct{})
	close(drained)
	return drained
}

// consumeGated returns once the shut window has been offered n deliveries.
func consumeGated(t *testing.T, transport *rabbitmq.Transport, sub transports.Subscription, n int64) (m *gatedMember, open, stop func()) {
	t.Helper()
	m = &gatedMember{changed: make(chan struct{}, 1), taken: make(chan transports.Delivery, n)}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := transport.Consume(ctx, sub, m); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	testenv.Eventually(t, "the offer", func() error { return unless(m.offers.Load() == n, "%d were offered", m.offers.Load()) })
	return m, func() { m.open.Store(true); m.changed <- struct{}{} }, stop
}

func TestShutWindowGetsAllInOrderOnceItOpens(t *testing.T) {
	t.Parallel()
	const n = 200
	transport := connect(t, testenv.RabbitMQ(t), nil)
	sub := declared(t, transport, 1)
	must(t, transport.Publish(t.Context(), numbered(sub.Topic, n)))
	expect := func(redelivered bool) {
		t.Helper()
		m, open, stop := consumeGated(t, transport, sub, n)
		defer stop()
		open() // nothing more arrives, so only the signal can move them
		for i := range n {
			if d := next(t, m.taken); d.ID != strconv.Itoa(i) || d.Redelivered != redelivered {
				t.Fatalf("delivery %d has ID %s and Redelivered %t, want %t", i, d.ID, d.Redelivered, redelivered)
			}
		}
	}
	expect(false)
	_, _, stop := consumeGated(t, transport, sub, n)
	stop() // while it is still shut
	expect(true)
}

func TestParkedForeignMessageDeadLettersAsWholeAsALiveOne(t *testing.T) {
	t.Parallel()
	address := testenv.RabbitMQ(t)
	transport, ch := connect(t, address, nil), rawChannel(t, address)
	sub := declared(t, transport, 1)
	rawPublish(t, ch, sub.Topic, "", amqp.Publishing{
		ContentEncoding: "gzip", Type: "order.paid", ReplyTo: "answers", AppId: "shop", Expiration: "600000", Priority: 3, Timestamp: time.Now(),
		Headers: amqp.Table{transports.HeaderKey: "k", "count": int16(7), "nested": amqp.Table{"list": []any{1.5, []byte{0}, nil}}}, Body: []byte("body"),
	})
	m, open, _ := consumeGated(t, transport, sub, 1)
	open()
	live := next(t, m.taken)
	parked := parking.Decode(transport, sub.Topic, live.Key, parking.Encode(transport, &live, 0))

	must(t, transport.DeadLetter(t.Context(), sub, live.Message))
	must(t, transport.DeadLetter(t.Context(), sub, parked.Message))
	letters, err := ch.Consume(sub.DeadLetters(), "", false, false, false, false, nil)
	must(t, err)
	want, got := next(t, letters), next(t, letters)
	if got.DeliveryTag = want.DeliveryTag; !reflect.DeepEqual(got, want) || got.Headers["count"] != int16(7) || got.Type != "order.paid" {
		t.Errorf("the parked letter is %+v, and the live one %+v", got, want)
	}
}

func TestWindowGrowsUpToALargePrefetch(t *testing.T) {
	t.Parallel()
	const prefetch = 4096
	transport := connect(t, testenv.RabbitMQ(t), &rabbitmq.Options{Prefetch: prefetch})
	sub := declared(t, transport, 1)
	msgs := numbered(sub.Topic, prefetch+100)
	for i := range msgs {
		if i != prefetch-1 {
			msgs[i].Key = "stuck"
		}
	}
	must(t, transport.Publish(t.Context(), msgs))
	passed := make(chan struct{}, 1)
	join(t, transport, bus.Topic[[]byte]{Name: sub.Topic}, func(_ context.Context, m handler.Message[[]byte]) error {
		if m.Key == "stuck" {
			<-t.Context().Done()
			return nil
		}
		passed <- struct{}{}
		return nil
	}, nil)
	next(t, passed)
	awaitWaiting(t, transport, sub, 99) // one took the place of the message that passed
}
