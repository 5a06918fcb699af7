package rabbitmq_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

// backlog declares the subscription, and publishes rounds of 128 keys to it.
func (tr *traffic) backlog(t *testing.T, url string, rounds int, opts *bus.SubscribeOptions) {
	t.Helper()
	transport := connect(t, url, nil)
	sub := transports.Subscription{Topic: tr.topic.Name, Name: "sub", Config: transports.TopicConfig{Partitions: tr.topic.Partitions}}
	if opts != nil {
		sub.Queue, sub.Unordered = opts.Queue, opts.Unordered
	}
	must(t, transport.Declare(t.Context(), sub))
	b, err := bus.New(transport, &bus.Options{Logger: logger(t)})
	must(t, err)
	for range rounds {
		tr.round(b, int(tr.rounds.Add(1)))
	}
}

// joinSlowly starts a member whose handlers work until proceed closes, or for 20 ms if it is nil.
func (tr *traffic) joinSlowly(t *testing.T, url string, proceed <-chan struct{}, opts *bus.SubscribeOptions) member {
	t.Helper()
	name := strconv.FormatInt(tr.lives.Add(1), 10)
	b, err := bus.New(connect(t, url, nil), &bus.Options{Logger: logger(t), DrainTimeout: 3 * time.Second})
	must(t, err)
	must(t, tr.topic.Subscribe(t.Context(), b, "sub", func(ctx context.Context, m handler.Message[checker.Message]) error {
		finish := tr.Handling(name, m.Data)
		if proceed == nil {
			time.Sleep(20 * time.Millisecond)
		} else {
			select {
			case <-proceed:
			case <-ctx.Done():
			}
		}
		finish(ctx.Err())
		return ctx.Err()
	}, opts))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = b.Run(ctx) }) // it reports the handlers that a test holds past the drain
	m := member{Bus: b, stop: func() { cancel(); running.Wait(); b.Close() }}
	t.Cleanup(m.stop)
	return m
}

// rival is another client's consumer, which takes messages and settles none.
func rival(t *testing.T, url, queue string, priority int32) (*amqp.Channel, <-chan amqp.Delivery) {
	t.Helper()
	ch := rawChannel(t, url)
	must(t, ch.Qos(256, 0, false))
	deliveries, err := ch.Consume(queue, "", false, false, false, false, amqp.Table{"x-priority": priority})
	must(t, err)
	return ch, deliveries
}

// ownQueue declares a queue as a user would, for [bus.SubscribeOptions.Queue].
func ownQueue(t *testing.T, url, topic string, args amqp.Table) *bus.SubscribeOptions {
	t.Helper()
	ch := rawChannel(t, url)
	must(t, ch.ExchangeDeclare(topic, amqp.ExchangeFanout, true, false, false, false, nil))
	_, err := ch.QueueDeclare(topic, true, false, false, false, args)
	must(t, err)
	must(t, ch.QueueBind(topic, "", topic, false, nil))
	return &bus.SubscribeOptions{Queue: topic}
}

func singleActive(kind string) amqp.Table {
	return amqp.Table{amqp.QueueTypeArg: kind, amqp.SingleActiveConsumerArg: true}
}

func TestRollingDeployHandlesEverythingInOrder(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 8)
	tr.backlog(t, url, 32, nil)
	old := tr.joinSlowly(t, url, nil, nil)
	awaitSpread(t, 8, old)
	stop := tr.flow(t, url)
	replacement := tr.joinSlowly(t, url, nil, nil)
	awaitSpread(t, 8, old, replacement)
	stop()
	old.stop()
	replacement.stop()
	tr.join(t, url)
	tr.verify(t, checker.Rules{Clean: true})
}

// To the broker, a cut link and a killed process are the same.
func TestCrashDuringAHandOverLeavesNoConsumerBehind(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 2)
	tr.backlog(t, url, 8, nil)
	network := proxy.New(t, url)
	crashing := tr.joinSlowly(t, network.URL, make(chan struct{}), nil)
	awaitSpread(t, 2, crashing)
	ch := rawChannel(t, url)
	listener, err := ch.QueueDeclare("", false, true, true, false, nil)
	must(t, err)
	must(t, ch.QueueBind(listener.Name, "", "sub."+tr.topic.Name+":members", false, nil))
	announcements, err := ch.Consume(listener.Name, "", true, false, false, false, nil)
	must(t, err)
	second := tr.joinSlowly(t, url, nil, nil)
	for secondWantsQueue0 := false; !secondWantsQueue0; {
		secondWantsQueue0 = strings.Contains(string(next(t, announcements).Body), "[3,1]")
	}
	network.Refuse()
	awaitHealth(t, crashing, "cannot reach the broker")
	second.stop()
	tr.join(t, url)
	tr.verify(t, checker.Rules{})
}

func TestMembersOfAnyKindOfQueueTakeOverFromEachOther(t *testing.T) {
	t.Parallel()
	for name, args := range map[string]amqp.Table{
		"Unordered":             nil,
		"quorum":                singleActive(amqp.QueueTypeQuorum),
		"classic":               singleActive(amqp.QueueTypeClassic),
		"quorum, with no limit": withNoLimit(singleActive(amqp.QueueTypeQuorum)),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, tr := testenv.RabbitMQ(t), newTraffic(t, 0)
			opts := &bus.SubscribeOptions{Unordered: true}
			if args != nil {
				opts = ownQueue(t, url, tr.topic.Name, args)
			}
			tr.backlog(t, url, 6, opts)
			network := proxy.New(t, url)
			stopping := tr.joinSlowly(t, url, make(chan struct{}), opts)
			awaitSpread(t, 1, stopping)
			crashing := tr.joinSlowly(t, network.URL, make(chan struct{}), opts)
			awaitHealth(t, crashing, "")
			stopping.stop()
			awaitSpread(t, 1, crashing)
			network.Refuse()
			awaitHealth(t, crashing, "cannot reach the broker")
			crashing.stop()
			tr.joinSlowly(t, url, nil, opts)
			testenv.Eventually(t, "every message", tr.Pending)
			if !opts.Unordered {
				tr.verify(t, checker.Rules{})
			}
		})
	}
}

// withNoLimit makes a quorum queue put rejected messages last.
func withNoLimit(args amqp.Table) amqp.Table {
	args["x-delivery-limit"] = -1
	return args
}

func TestStopWhileOutrankedLeavesNoConsumerBehind(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		args  amqp.Table
		stuck bool
	}{
		"own queues":                {},
		"own queues, none finishes": {stuck: true},
		"Queue":                     {args: singleActive(amqp.QueueTypeQuorum)},
		"Queue with no limit":       {args: withNoLimit(singleActive(amqp.QueueTypeQuorum))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, tr := testenv.RabbitMQ(t), newTraffic(t, 1)
			queue, opts := "sub."+tr.topic.Name+":0", &bus.SubscribeOptions{}
			if test.args != nil {
				opts = ownQueue(t, url, tr.topic.Name, test.args)
				queue = opts.Queue
			}
			opts.ListenerCount = 32 // which makes the prefetch that of the rival
			tr.backlog(t, url, 6, opts)
			proceed := make(chan struct{})
			stopping := tr.joinSlowly(t, url, proceed, opts)
			awaitSpread(t, 1, stopping)
			higher, deliveries := rival(t, url, queue, 100)
			if !test.stuck {
				proceed <- struct{}{}
			}
			stopping.stop()
			next(t, deliveries)
			must(t, higher.Close())
			tr.joinSlowly(t, url, nil, opts)
			tr.verify(t, checker.Rules{})
		})
	}
}

// A member of the first release, or one on an older node, consumes with a priority and announces it.
func TestMemberGivesWayToOneThatConsumesWithAPriority(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 1)
	tr.backlog(t, url, 6, nil)
	proceed := make(chan struct{})
	awaitSpread(t, 1, tr.joinSlowly(t, url, proceed, nil))
	higher, deliveries := rival(t, url, "sub."+tr.topic.Name+":0", 3)
	rawPublish(t, higher, "sub."+tr.topic.Name+":members", "", amqp.Publishing{Body: []byte(`{"v":1,"member":"M","priorities":[3]}`)})
	next(t, deliveries)
	close(proceed)
	must(t, higher.Close())
	tr.verify(t, checker.Rules{})
}

// abandon makes RabbitMQ 4.3 keep a consumer whose channel has closed.
func abandon(t *testing.T, url, queue string) {
	t.Helper()
	lower, deliveries := rival(t, url, queue, 2)
	next(t, deliveries)
	higher, deliveries := rival(t, url, queue, 3)
	must(t, lower.Close())
	next(t, deliveries)
	must(t, higher.Close())
}

// awaitVerdict waits until the member has handled everything, or says which queue it cannot get.
func awaitVerdict(t *testing.T, tr *traffic, m member) (stalled bool) {
	t.Helper()
	testenv.Eventually(t, "every message, or a complaint", func() error {
		if tr.Pending() == nil {
			return nil
		}
		err := m.Health(t.Context())
		stalled = err != nil && strings.Contains(err.Error(), "sub."+tr.topic.Name+`:0" is held by a consumer that is no member`)
		return unless(stalled, "health is %v", err)
	})
	return stalled
}

func TestHealthNamesAQueueThatADeadConsumerHolds(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ members, rounds int }{{members: 2, rounds: 8}, {members: 1, rounds: 1}} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			t.Parallel()
			url, tr := testenv.RabbitMQ(t), newTraffic(t, 2)
			tr.backlog(t, url, test.rounds, nil)
			abandon(t, url, "sub."+tr.topic.Name+":0")
			var m member
			for range test.members {
				m = tr.joinSlowly(t, url, nil, nil)
			}
			if awaitVerdict(t, tr, m) && !servers.RabbitMQAtLeast(t, url, "4.3") {
				t.Error("the queue stalled on a broker that keeps no dead consumer")
			}
		})
	}
}
