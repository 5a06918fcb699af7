package rabbitmq_test

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

const quickTakeOver = "?consumer_disconnected_timeout=1000"

func TestMembersAcceptQueuesWithAnyDisconnectedTimeout(t *testing.T) {
	t.Parallel()
	address := testenv.RabbitMQ(t)
	clients := []*rabbitmq.Transport{
		connect(t, address, nil), connect(t, address+quickTakeOver, nil), connect(t, address+"?consumer_disconnected_timeout=2000", nil),
	}
	for _, creator := range clients {
		for _, padding := range []int{0, 150} { // long names cut the broker's reply short
			sub := newSubscription(t, 1)
			sub.Topic += strings.Repeat("x", padding)
			sub.Unordered = creator != clients[1] || padding > 0 // which is far quicker to declare
			must(t, creator.Declare(t.Context(), sub))
			for _, other := range clients {
				must(t, other.Declare(t.Context(), sub))
			}
		}
	}

	sub := newSubscription(t, 1)
	_, err := rawChannel(t, address).QueueDeclare(queueOf(sub, "0"), true, false, false, false,
		amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-consumer-disconnected-timeout": int64(5)})
	must(t, err)
	wantError(t, clients[0].Declare(t.Context(), sub), transports.ErrMismatch, "inequivalent arg")
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *transcript) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func TestMemberSaysOnceThatTheBrokerWaitsForADeadNode(t *testing.T) {
	t.Parallel()
	for name, params := range map[string]string{"by default": "", "with the parameter": quickTakeOver} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, log := newScene(t, testenv.RabbitMQ(t), 1), &transcript{}
			transport, err := rabbitmq.Open(t.Context(), s.url+params, &rabbitmq.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
			must(t, err)
			m := join(t, transport, s.topic(), refuseAll, nil)
			for gaps := range int64(3) { // each gap is found by another check
				s.awaitExchange(s.sub.Topic)
				s.deleteExchange(s.sub.Topic)
				testenv.Eventually(t, "the next check", func() error { return unless(m.Stats()[0].Gaps > gaps, "there was none") })
			}
			want := 0
			if params == "" && servers.RabbitMQAtLeast(t, s.url, "4.3") {
				want = 1
			}
			if got := log.count("waits 60 s"); got != want {
				t.Errorf("it said so %d times, want %d", got, want)
			}
		})
	}
}
