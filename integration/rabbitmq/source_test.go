package rabbitmq_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

// forgetRecords leaves only the objects of the first release's topology.
func (s scene) forgetRecords() {
	s.deleteExchange(s.name("source"))
	s.deleteExchange(s.name("witness"))
}

func TestChangedExchangeOrRoutingKeyIsAMismatch(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	all := transports.TopicConfig{Partitions: 1, Exchange: "amq.topic", RoutingKey: "order.*"}
	paid, elsewhere, own := all, all, transports.TopicConfig{Partitions: 1}
	paid.RoutingKey, elsewhere.Exchange = "order.paid", "amq.direct"
	tests := map[string]func(*testing.T){}
	for name, change := range map[string][2]transports.TopicConfig{
		"key": {all, paid}, "exchange": {all, elsewhere}, "to the topic's own": {all, own}, "from the topic's own": {own, all},
	} {
		for _, kind := range []string{"ordered", "unordered"} {
			tests[name+" "+kind] = func(t *testing.T) {
				s := newScene(t, url, 1)
				s.sub.Config, s.sub.Unordered = change[0], kind == "unordered"
				changed := s.sub
				changed.Config = change[1]
				s.declare()
				for range 2 {
					for _, params := range []string{"", "?declare=false"} {
						wantError(t, connect(t, url+params, nil).Declare(t.Context(), changed), transports.ErrMismatch, "RoutingKey")
						must(t, connect(t, url+params, nil).Declare(t.Context(), s.sub))
					}
					s.forgetRecords()
				}
			}
		}
	}
	together(t, tests)
}

func TestUnrecordedSubscriptionIsBoundAgainWithAGap(t *testing.T) {
	t.Parallel()
	s := newScene(t, testenv.RabbitMQ(t), 1)
	s.declare()
	s.forgetRecords()
	m, got := s.start(s.url)
	s.awaitFlow(got, s.sub.Topic, "")
	wantGaps(t, m, 0)
	m.stop()

	s.forgetRecords()
	s.deleteExchange(s.sub.Topic)
	m, got = s.start(s.url)
	s.awaitFlow(got, s.sub.Topic, "")
	wantGaps(t, m, 1)
}

func TestChangingTheRoutingKeyAsDocumentedKeepsTheBacklog(t *testing.T) {
	t.Parallel()
	s := newScene(t, testenv.RabbitMQ(t), 1)
	exchange, ch := testenv.Name(t), s.channel()
	s.createExchange(exchange, amqp.ExchangeTopic)
	s.sub.Config.Exchange, s.sub.Config.RoutingKey = exchange, "order.*"
	send := func(key, id string) { rawPublish(t, ch, exchange, key, amqp.Publishing{MessageId: id}) }
	old, _ := s.start(s.url)

	old.stop()
	send("order.paid", "before")
	must(t, ch.ExchangeBind(s.name("keys"), "order.paid", exchange, false, nil))
	send("order.paid", "between")
	must(t, ch.ExchangeUnbind(s.name("keys"), "order.*", exchange, false, nil))
	s.deleteExchange(s.name("source"))
	s.sub.Config.RoutingKey = "order.paid"
	m, got := s.start(s.url)

	send("order.cancelled", "unwanted")
	send("order.paid", "after")
	seen := map[string]bool{next(t, got): true, next(t, got): true, next(t, got): true}
	awaitWaiting(t, connect(t, s.url, nil), s.sub, 0)
	if m.stop(); !seen["before"] || !seen["between"] || !seen["after"] || len(got) > 0 {
		t.Errorf("handled %v and %d more", seen, len(got))
	}
	wantGaps(t, m, 0)
}

func TestQueueThatLosesMessagesIsRefusedOrWarnedOf(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	quorum := func(args amqp.Table) amqp.Table { args[amqp.QueueTypeArg] = amqp.QueueTypeQuorum; return args }
	shared := newSubscription(t, 0) // one dead-letter queue serves all
	for name, c := range map[string]struct {
		args             amqp.Table
		autoDelete       bool
		refusal, warning string
	}{
		"stream":              {args: amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeStream}, refusal: "stream"},
		"auto-delete":         {autoDelete: true, refusal: "auto-delete"},
		"expiring":            {args: amqp.Table{"x-expires": int32(600_000)}, warning: "x-expires"},
		"TTL":                 {args: amqp.Table{"x-message-ttl": int32(1000)}, warning: "x-message-ttl"},
		"length":              {args: amqp.Table{"x-max-length": int32(5)}, warning: "x-max-length"},
		"size":                {args: amqp.Table{"x-max-length-bytes": int32(5)}, warning: "x-max-length-bytes"},
		"default limit":       {args: quorum(amqp.Table{}), warning: "x-delivery-limit"},
		"plain":               {},
		"length that refuses": {args: amqp.Table{"x-max-length": int32(5), "x-overflow": "reject-publish"}},
		"dead-lettering":      {args: quorum(amqp.Table{"x-message-ttl": int32(1000), "x-dead-letter-exchange": "amq.fanout"})},
		"high limit":          {args: quorum(amqp.Table{"x-delivery-limit": int32(2_000_000_000)})},
	} {
		t.Run(name, func(t *testing.T) {
			sub := shared
			sub.Queue = testenv.Name(t)
			_, err := rawChannel(t, url).QueueDeclare(sub.Queue, true, c.autoDelete, false, false, c.args)
			must(t, err)
			for _, noDeclare := range []bool{false, true} {
				var log strings.Builder
				transport, err := rabbitmq.Open(t.Context(), url, &rabbitmq.Options{NoDeclare: noDeclare, Logger: slog.New(slog.NewTextHandler(&log, nil))})
				must(t, err)
				err = errors.Join(transport.Declare(t.Context(), sub), transport.Declare(t.Context(), sub), transport.Close())
				if c.refusal != "" {
					wantError(t, err, errors.ErrUnsupported, sub.Queue, c.refusal)
					continue
				}
				must(t, err)
				if n := strings.Count(log.String(), "level=WARN"); n != min(len(c.warning), 1) || !strings.Contains(log.String(), c.warning) {
					t.Errorf("the log is %q, want one warning of %q, or none", &log, c.warning)
				}
			}
		})
	}
}
