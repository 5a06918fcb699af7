package rabbitmq_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

// scene is a subscription on a broker, and an operator who can damage it.
type scene struct {
	*testing.T
	url string
	sub transports.Subscription
}

func newScene(t *testing.T, url string, partitions int) scene {
	return scene{t, url, newSubscription(t, partitions)}
}

func (s scene) name(suffix string) string { return queueOf(s.sub, suffix) }

func (s scene) channel() *amqp.Channel { return rawChannel(s.T, s.url) }

func (s scene) deleteExchange(name string) { must(s.T, s.channel().ExchangeDelete(name, false, false)) }

func (s scene) createExchange(name, kind string) {
	must(s.T, s.channel().ExchangeDeclare(name, kind, true, false, false, false, nil))
}

func (s scene) createQueue(name string, args amqp.Table) {
	_, err := s.channel().QueueDeclare(name, true, false, false, false, args)
	must(s.T, err)
}

func (s scene) topic() bus.Topic[[]byte] {
	c := s.sub.Config
	return bus.Topic[[]byte]{Name: s.sub.Topic, Partitions: c.Partitions, Exchange: c.Exchange, RoutingKey: c.RoutingKey}
}

// creating keeps a burst of new quorum queues from timing out on a busy broker.
var creating sync.Mutex

func (s scene) declare() {
	creating.Lock()
	defer creating.Unlock()
	must(s.T, connect(s.T, s.url, nil).Declare(s.Context(), s.sub))
}

// start runs a member, and passes on the IDs that it handles.
func (s scene) start(url string) (member, <-chan string) {
	creating.Lock()
	defer creating.Unlock()
	return s.startAtOnce(url)
}

func (s scene) startAtOnce(url string) (member, <-chan string) {
	got := make(chan string, 4096)
	m := join(s.T, connect(s.T, url, nil), s.topic(), func(_ context.Context, m handler.Message[[]byte]) error {
		got <- m.ID
		return nil
	}, &bus.SubscribeOptions{Queue: s.sub.Queue, Unordered: s.sub.Unordered})
	return m, got
}

// awaitFlow publishes until a message arrives. The broker confirms each, whether or not it keeps it.
func (s scene) awaitFlow(got <-chan string, exchange, key string) {
	s.Helper()
	id, ch := testenv.Name(s.T), s.channel()
	testenv.Eventually(s.T, "a message by way of "+exchange, func() error {
		rawPublish(s.T, ch, exchange, key, amqp.Publishing{MessageId: id})
		for len(got) > 0 {
			if <-got == id {
				return nil
			}
		}
		return unless(false, "none has arrived")
	})
}

func (s scene) awaitExchange(name string) {
	s.Helper()
	conn, err := amqp.Dial(s.url)
	must(s.T, err)
	defer conn.Close()
	testenv.Eventually(s.T, "exchange "+name, func() error {
		ch, err := conn.Channel()
		must(s.T, err)
		return ch.ExchangeDeclarePassive(name, "", true, false, false, false, nil)
	})
}

// awaitRoute waits until an exchange routes a key to a queue. The exchange may be internal.
func (s scene) awaitRoute(exchange, key string) {
	s.Helper()
	s.awaitExchange(exchange)
	ch, entrance := s.channel(), testenv.Name(s.T)
	s.createExchange(entrance, amqp.ExchangeFanout)
	must(s.T, ch.ExchangeBind(exchange, "", entrance, false, nil))
	returns := ch.NotifyReturn(make(chan amqp.Return, 1))
	testenv.Eventually(s.T, "a route from "+exchange, func() error {
		confirm, err := ch.PublishWithDeferredConfirm(entrance, key, true, false, amqp.Publishing{})
		must(s.T, err)
		confirm.Wait()
		select {
		case <-returns:
			return unless(false, "there is none")
		default:
			return nil
		}
	})
}

func awaitGap(t *testing.T, m member) {
	t.Helper()
	testenv.Eventually(t, "a gap", func() error { return unless(m.Stats()[0].Gaps > 0, "none is counted") })
}

func wantGaps(t *testing.T, m member, want int64) {
	t.Helper()
	if got := m.Stats()[0].Gaps; got != want {
		t.Errorf("%d gaps are counted, want %d", got, want)
	}
}

// slip is something that an operator can do to a subscription of one queue.
type slip struct {
	name  string
	do    func(scene)
	names func(scene) string // what Health must mention
	gap   bool
	whole func(scene) // waits for what a message through the topic does not show
}

func slips() []slip {
	own := func(suffix string) func(scene) string { return func(s scene) string { return s.name(suffix) } }
	topic := func(s scene) string { return strconv.Quote(s.sub.Topic) }
	dead := func(s scene) string { return s.sub.DeadLetters() }
	deadRoute := func(s scene) { s.awaitRoute(s.sub.DeadLetters(), "") }
	exchangeBack := func(suffix string) slip {
		return slip{"exchange " + suffix, func(s scene) { s.deleteExchange(s.name(suffix)) }, own(suffix), false, func(s scene) { s.awaitExchange(s.name(suffix)) }}
	}
	return []slip{
		{"the topic, which a publisher declares again", func(s scene) {
			s.deleteExchange(s.sub.Topic)
			s.createExchange(s.sub.Topic, amqp.ExchangeFanout)
		}, topic, true, nil},
		{"the topic", func(s scene) { s.deleteExchange(s.sub.Topic) }, topic, true, func(s scene) { s.awaitExchange(s.sub.Topic) }},
		{"the topic's binding", func(s scene) {
			must(s.T, s.channel().ExchangeUnbind(s.name("keys"), "", s.sub.Topic, false, nil))
		}, topic, true, nil},
		{"the router", func(s scene) { s.deleteExchange(s.name("keys")) }, own("keys"), true, nil},
		{"the exchange for other keys", func(s scene) { s.deleteExchange(s.name("other-keys")) }, own("other-keys"), true, nil},
		{"the binding for other keys", func(s scene) {
			must(s.T, s.channel().QueueUnbind(s.name("0"), "", s.name("other-keys"), nil))
		}, own("other-keys"), true, nil},
		{"a queue", func(s scene) { deleteQueue(s.T, s.url, s.name("0")) }, own("0"), true, nil},
		{"a member slot", func(s scene) { deleteQueue(s.T, s.url, s.name("seat.1")) }, own("seat.1"), false, func(s scene) {
			testenv.Eventually(s.T, "the member slot", func() error {
				_, err := s.channel().QueueDeclarePassive(s.name("seat.1"), true, false, false, false, nil)
				return err
			})
		}},
		exchangeBack("members"), exchangeBack("settings"), exchangeBack("source"), exchangeBack("v1.partitions.1"), exchangeBack("v1.prefetch.256"),
		{"the dead-letter queue", func(s scene) { deleteQueue(s.T, s.url, s.sub.DeadLetters()) }, dead, true, deadRoute},
		{"the dead-letter exchange", func(s scene) { s.deleteExchange(s.sub.DeadLetters()) }, dead, false, deadRoute},
		{"the dead-letter binding", func(s scene) {
			must(s.T, s.channel().QueueUnbind(s.sub.DeadLetters(), "", s.sub.DeadLetters(), nil))
		}, dead, false, deadRoute},
	}
}

// together runs subtests at once, whatever -parallel is: they mostly wait.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	done := make(chan struct{})
	for name, test := range tests {
		go func() {
			defer func() { done <- struct{}{} }()
			t.Run(name, test)
		}()
	}
	for range tests {
		<-done
	}
}

func eachSlip(t *testing.T, test func(*testing.T, scene, slip)) {
	t.Parallel()
	url, tests := testenv.RabbitMQ(t), map[string]func(*testing.T){}
	for _, slip := range slips() {
		tests[slip.name] = func(t *testing.T) { test(t, newScene(t, url, 1), slip) }
	}
	together(t, tests)
}

func (s scene) awaitWhole(m member, got <-chan string, after slip) {
	s.Helper()
	if after.whole != nil {
		after.whole(s)
	}
	if after.gap {
		awaitGap(s.T, m)
	}
	s.awaitFlow(got, s.sub.Topic, "1")
	s.awaitFlow(got, s.sub.Topic, "a foreign key")
	awaitHealth(s.T, m, "")
	if !after.gap {
		wantGaps(s.T, m, 0)
	}
}

func TestRunningMemberRestoresWhatIsDeleted(t *testing.T) {
	eachSlip(t, func(_ *testing.T, s scene, slip slip) {
		m, got := s.start(s.url)
		s.awaitFlow(got, s.sub.Topic, "1")
		slip.do(s)
		s.awaitWhole(m, got, slip)
	})
}

func TestMemberThatDeclaresNothingNamesWhatIsDeleted(t *testing.T) {
	eachSlip(t, func(t *testing.T, s scene, slip slip) {
		s.declare()
		m, got := s.start(s.url + "?declare=false")
		s.awaitFlow(got, s.sub.Topic, "1")
		slip.do(s)
		awaitHealth(t, m, slip.names(s))
		must(t, connect(t, s.url, nil).Declare(t.Context(), s.sub))
		s.awaitWhole(m, got, slip)
	})
}

func TestLossOfMessagesIsAGapHoweverItIsFound(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	replaceTopic := func(s scene) {
		s.deleteExchange(s.sub.Topic)
		s.createExchange(s.sub.Topic, amqp.ExchangeFanout)
	}
	together(t, map[string]func(*testing.T){
		"while no member runs": func(t *testing.T) {
			s := newScene(t, url, 1)
			s.declare()
			replaceTopic(s)
			m, got := s.start(url)
			s.awaitFlow(got, s.sub.Topic, "")
			wantGaps(t, m, 1)
		},
		"while the member is cut off, and all is bound again by hand": func(t *testing.T) {
			s, network := newScene(t, url, 1), proxy.New(t, url)
			m, got := s.start(network.URL)
			s.awaitFlow(got, s.sub.Topic, "")
			network.Refuse()
			replaceTopic(s)
			must(t, s.channel().ExchangeBind(s.name("keys"), "", s.sub.Topic, false, nil))
			network.Heal()
			awaitGap(t, m)
		},
		"in an unordered subscription": func(t *testing.T) {
			s := newScene(t, url, 0)
			s.sub.Unordered = true
			m, got := s.start(url)
			replaceTopic(s)
			awaitGap(t, m)
			s.awaitFlow(got, s.sub.Topic, "")
		},
		"behind someone else's exchange": func(t *testing.T) {
			s := newScene(t, url, 1)
			s.sub.Config.Exchange, s.sub.Config.RoutingKey = testenv.Name(t)+" &/?%+é", "order.* #&+"
			s.createExchange(s.sub.Config.Exchange, amqp.ExchangeDirect)
			m, got := s.start(url)
			s.awaitFlow(got, s.sub.Config.Exchange, s.sub.Config.RoutingKey)
			wantGaps(t, m, 0)
			s.deleteExchange(s.sub.Config.Exchange)
			awaitHealth(t, m, s.sub.Config.Exchange[:10])
			s.createExchange(s.sub.Config.Exchange, amqp.ExchangeDirect)
			s.awaitFlow(got, s.sub.Config.Exchange, s.sub.Config.RoutingKey)
			awaitHealth(t, m, "")
			wantGaps(t, m, 1)
		},
		"in someone else's queue": func(t *testing.T) {
			s, network := newScene(t, url, 0), proxy.New(t, url)
			s.sub.Queue = testenv.Name(t) + " &/?%+é"
			s.createQueue(s.sub.Queue, nil)
			m, got := s.start(network.URL)
			s.awaitFlow(got, "", s.sub.Queue)
			network.Refuse()
			deleteQueue(t, url, s.sub.Queue)
			s.createQueue(s.sub.Queue, nil)
			network.Heal()
			s.awaitFlow(got, "", s.sub.Queue)
			awaitGap(t, m)
		},
		"between the topic and someone else's queue": func(t *testing.T) {
			s := newScene(t, url, 0)
			s.sub.Queue = testenv.Name(t)
			s.createExchange(s.sub.Topic, amqp.ExchangeFanout)
			s.createQueue(s.sub.Queue, nil)
			must(t, s.channel().QueueBind(s.sub.Queue, "", s.sub.Topic, false, nil))
			m, got := s.start(url)
			replaceTopic(s)
			awaitGap(t, m)
			s.awaitFlow(got, s.sub.Topic, "")
		},
	})
}

func TestDeletedBindingOfOneKeyIsRestored(t *testing.T) {
	t.Parallel()
	s := newScene(t, testenv.RabbitMQ(t), 2)
	m, got := s.start(s.url)
	ch := s.channel()
	must(t, ch.QueueUnbind(s.name("1"), "37", s.name("keys"), nil))
	testenv.Eventually(t, "the key to reach its own queue", func() error {
		rawPublish(t, ch, s.sub.Topic, "37", amqp.Publishing{})
		next(t, got)
		owned := m.Stats()[0].Partitions // a queue counts from its first message
		return unless(len(owned) > 0 && owned[len(owned)-1].Partition == 1, "only %+v have had it", owned)
	})
	wantGaps(t, m, 0)
}

func TestTopicOfAnotherKindIsNamedUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	s, network := newScene(t, url, 1), proxy.New(t, url)
	m, got := s.start(network.URL)
	s.awaitFlow(got, s.sub.Topic, "") // a member that missed the cut would count each deletion apart
	network.Refuse()
	s.deleteExchange(s.sub.Topic)
	s.createExchange(s.sub.Topic, amqp.ExchangeDirect)
	network.Heal()
	awaitHealth(t, m, "inequivalent arg 'type'")
	s.deleteExchange(s.sub.Topic)
	awaitHealth(t, m, "")
	s.awaitFlow(got, s.sub.Topic, "")
	wantGaps(t, m, 1)
}

func TestDeletedSettingsDoNotLetAnotherLayoutIn(t *testing.T) {
	t.Parallel()
	s := newScene(t, testenv.RabbitMQ(t), 3)
	s.declare()
	s.deleteExchange(s.name("settings"))
	other := s.sub
	other.Config.Partitions = 2
	wantError(t, connect(t, s.url, nil).Declare(t.Context(), other), transports.ErrMismatch, "has 3")
}

func TestStartsAndReconnectsAreNoGap(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	s, network := newScene(t, url, 3), proxy.New(t, url)
	joined := make(chan member)
	for range 4 { // all find the subscription half declared
		go func() {
			var m member
			defer func() { joined <- m }()
			m, _ = s.startAtOnce(network.URL)
		}()
	}
	members := []member{<-joined, <-joined, <-joined, <-joined}
	if t.Failed() {
		return
	}
	network.Refuse()
	for _, m := range members {
		awaitHealth(t, m, "not consuming")
	}
	network.Heal()
	for _, m := range members {
		awaitHealth(t, m, "")
		wantGaps(t, m, 0)
		m.stop()
	}
	m, got := s.start(url)
	s.awaitFlow(got, s.sub.Topic, "")
	wantGaps(t, m, 0)
}

func TestLongestNamesFitTheBroker(t *testing.T) {
	t.Parallel()
	s := newScene(t, testenv.RabbitMQ(t), 1)
	s.sub.Topic += strings.Repeat("x", 220-len(s.sub.Name)-len(s.sub.Topic))
	m, got := s.start(s.url)
	s.deleteExchange(s.name("keys"))
	awaitGap(t, m)
	s.awaitFlow(got, s.sub.Topic, "")
}

func TestBindingsAreCheckedThousandsOfTimesOnOneConnection(t *testing.T) {
	t.Parallel()
	var dials atomic.Int32
	transport := connect(t, testenv.RabbitMQ(t), &rabbitmq.Options{Configure: func(*amqp.Config) { dials.Add(1) }})
	sub := declared(t, transport, 1)
	must(t, transport.Declare(t.Context(), sub))
	before := dials.Load()
	for range 15 { // each looks at over 70 bindings
		must(t, transport.Declare(t.Context(), sub))
	}
	if n := dials.Load() - before; n != 0 {
		t.Errorf("%d more connections were made", n)
	}
}

func TestSubscriptionIsBoundAgainWhereAMQP10IsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testenv.RabbitMQ(t), 1)
	transport := connect(t, s.url, &rabbitmq.Options{Configure: func(c *amqp.Config) {
		if name, _ := c.Properties["connection_name"].(string); strings.HasSuffix(name, " inspect") {
			c.Dial = func(string, string) (net.Conn, error) { return nil, errors.New("refused") }
		}
	}})
	got := make(chan string, 4096)
	m := join(t, transport, s.topic(), func(_ context.Context, m handler.Message[[]byte]) error {
		got <- m.ID
		return nil
	}, nil)
	s.awaitFlow(got, s.sub.Topic, "")
	must(t, s.channel().ExchangeUnbind(s.name("keys"), "", s.sub.Topic, false, nil))
	s.awaitFlow(got, s.sub.Topic, "")
	s.deleteExchange(s.sub.Topic)
	awaitGap(t, m)
	awaitHealth(t, m, "")
}
