// Package rabbitmq_test checks the RabbitMQ transport on real brokers.
package rabbitmq_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

const patience = 90 * time.Second

// These tests mostly wait for the broker, so more run at once than there are cores. A -parallel flag still wins.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, kind error, texts ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got error %v, want %v %q", err, kind, texts)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("error %q does not say %q", err, text)
		}
	}
}

func next[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(patience):
		t.Fatalf("nothing arrived in %v", patience)
		panic("unreachable")
	}
}

func logger(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

func connect(t testing.TB, url string, opts *rabbitmq.Options) *rabbitmq.Transport {
	t.Helper()
	if opts == nil {
		opts = &rabbitmq.Options{}
	}
	opts.Logger = logger(t)
	transport, err := rabbitmq.Open(t.Context(), url, opts)
	must(t, err)
	t.Cleanup(func() { must(t, transport.Close()) })
	return transport
}

// rawChannel is another client of the broker.
func rawChannel(t testing.TB, url string) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(url)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	must(t, err)
	must(t, ch.Confirm(false))
	return ch
}

func rawPublish(t testing.TB, ch *amqp.Channel, exchange, key string, p amqp.Publishing) {
	t.Helper()
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, p)
	must(t, err)
	if !confirm.Wait() {
		t.Fatal("the broker did not confirm a raw publish")
	}
}

// rawGet returns a queue's first message, and does not acknowledge it.
func rawGet(t testing.TB, ch *amqp.Channel, queue string) amqp.Delivery {
	t.Helper()
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	must(t, err)
	return next(t, deliveries)
}

func deleteQueue(t testing.TB, url, queue string) {
	t.Helper()
	_, err := rawChannel(t, url).QueueDelete(queue, false, false, false)
	must(t, err)
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// newSubscription has a topic of its own, and is not yet declared.
func newSubscription(t testing.TB, partitions int) transports.Subscription {
	return transports.Subscription{Topic: testenv.Name(t), Name: "sub", Config: transports.TopicConfig{Partitions: partitions}}
}

func declared(t testing.TB, transport *rabbitmq.Transport, partitions int) transports.Subscription {
	t.Helper()
	sub := newSubscription(t, partitions)
	must(t, transport.Declare(t.Context(), sub))
	return sub
}

func queueOf(sub transports.Subscription, suffix string) string {
	return sub.Name + "." + sub.Topic + ":" + suffix
}

func numbered(topic string, n int) []transports.Message {
	msgs := make([]transports.Message, n)
	for i := range msgs {
		msgs[i] = transports.Message{Topic: topic, ID: strconv.Itoa(i), Key: "k" + strconv.Itoa(i%200), Body: []byte("body")}
	}
	return msgs
}

func awaitWaiting(t testing.TB, transport *rabbitmq.Transport, sub transports.Subscription, want int) {
	t.Helper()
	testenv.Eventually(t, "the backlog", func() error {
		lag, err := transport.Lag(t.Context(), sub)
		must(t, err)
		total := 0
		for _, p := range lag.Partitions {
			total += int(p.Waiting)
		}
		return unless(total == want, "%d wait, want %d", total, want)
	})
}

// member is a running bus with one subscription, named "sub".
type member struct {
	*bus.Bus
	stop func()
}

func join[T any](t testing.TB, transport *rabbitmq.Transport, topic bus.Topic[T], h handler.Func[T], opts *bus.SubscribeOptions) member {
	t.Helper()
	b, err := bus.New(transport, &bus.Options{Logger: logger(t)})
	must(t, err)
	must(t, topic.Subscribe(t.Context(), b, "sub", h, opts))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := b.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	m := member{Bus: b, stop: func() { cancel(); running.Wait(); b.Close() }}
	t.Cleanup(m.stop)
	return m
}

// collect joins, and passes on what it gets.
func collect(t testing.TB, transport *rabbitmq.Transport, topic string, opts *bus.SubscribeOptions) (member, <-chan handler.Message[[]byte]) {
	t.Helper()
	got := make(chan handler.Message[[]byte], 1024)
	return join(t, transport, bus.Topic[[]byte]{Name: topic}, func(_ context.Context, m handler.Message[[]byte]) error {
		got <- m
		return nil
	}, opts), got
}

// traffic is a keyed load, and the checker that judges it.
type traffic struct {
	*checker.Checker
	topic              bus.Topic[checker.Message]
	lives, rounds      atomic.Int64
	confirmed, handled atomic.Int64
}

func newTraffic(t testing.TB, partitions int) *traffic {
	key := func(m checker.Message) string { return m.Key }
	return &traffic{Checker: checker.New(), topic: bus.Topic[checker.Message]{Name: testenv.Name(t), Key: key, Partitions: partitions}}
}

func (tr *traffic) join(t testing.TB, url string) member {
	t.Helper()
	name := strconv.FormatInt(tr.lives.Add(1), 10)
	return join(t, connect(t, url, nil), tr.topic, func(_ context.Context, m handler.Message[checker.Message]) error {
		defer tr.Handling(name, m.Data)(nil)
		time.Sleep(time.Millisecond) // the work, so that hand-overs find some under way
		tr.handled.Add(1)
		return nil
	}, nil)
}

// flow publishes to 128 keys, a round at a time, until stop.
func (tr *traffic) flow(t testing.TB, url string) (stop func()) {
	t.Helper()
	b, err := bus.New(connect(t, url, nil), &bus.Options{Logger: logger(t)})
	must(t, err)
	stopping, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		pace := time.NewTicker(40 * time.Millisecond)
		defer pace.Stop()
		for stopping.Err() == nil {
			tr.round(b, int(tr.rounds.Add(1)))
			<-pace.C
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func (tr *traffic) round(b *bus.Bus, seq int) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	round := make([]checker.Message, 128)
	for i := range round {
		round[i] = checker.Message{Key: "k" + strconv.Itoa(i), Seq: seq}
	}
	for i, result := range transports.Results(len(round), tr.topic.Publish(ctx, b, round...)) {
		if tr.Published(result.Fate, round[i]); result.Fate == transports.Stored {
			tr.confirmed.Add(1)
		}
	}
}

// advance waits until n more messages are confirmed, and n more handled.
func (tr *traffic) advance(t testing.TB, n int64) {
	t.Helper()
	confirmed, handled := tr.confirmed.Load()+n, tr.handled.Load()+n
	testenv.Eventually(t, "traffic", func() error {
		return unless(tr.confirmed.Load() >= confirmed && tr.handled.Load() >= handled,
			"%d of %d confirmed, %d of %d handled", tr.confirmed.Load(), confirmed, tr.handled.Load(), handled)
	})
}

func (tr *traffic) verify(t testing.TB, rules checker.Rules) {
	t.Helper()
	testenv.Eventually(t, "every confirmed message", tr.Pending)
	report := tr.Verify(t, rules)
	t.Logf("%d sent, %d redelivered, longest pause %v", report.Sent, report.Redeliveries, report.LongestPause)
}

// awaitSpread waits until the members own all the queues, in even shares.
func awaitSpread(t testing.TB, queues int, members ...member) {
	t.Helper()
	testenv.Eventually(t, "an even spread", func() error {
		var shares []int
		owned, even := map[int]int{}, true
		for _, m := range members {
			partitions := m.Stats()[0].Partitions
			for _, p := range partitions {
				owned[p.Partition]++
			}
			shares = append(shares, len(partitions))
			even = even && len(partitions) >= queues/len(members) && len(partitions) <= (queues+len(members)-1)/len(members)
		}
		for _, owners := range owned {
			even = even && owners == 1
		}
		return unless(even && len(owned) == queues, "the shares are %v", shares)
	})
}
