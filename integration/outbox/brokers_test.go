package outbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox"
)

// onEachBroker runs test with a PostgreSQL database and a subscribed pipeline.
func onEachBroker(t *testing.T, test func(*testing.T, testenv.Broker, place, *pipeline)) {
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		p, flow := newPlace(t, nativePgx), newPipeline(t, broker.URL)
		flow.subscribe(acknowledge)
		test(t, broker, p, flow)
	})
}

func (p *pipeline) verify(s *service, rules checker.Rules) checker.Report {
	p.t.Helper()
	s.awaitPending(0)
	testenv.Eventually(p.t, "every message", p.Pending)
	return p.Verify(p.t, rules)
}

func TestALateCommitReachesItsHandlerBesideAnOpenTransaction(t *testing.T) {
	onEachBroker(t, func(t *testing.T, _ testenv.Broker, p place, flow *pipeline) {
		s := p.open(t, outbox.Options{})
		s.exec("CREATE TABLE unrelated (n integer)")
		got(s.begin().Exec(t.Context(), "INSERT INTO unrelated VALUES (1)"))(t)
		s.relay(flow.bus)
		late, overtaken := s.begin(), checker.Message{Key: "late", Seq: 1}
		must(t, flow.topic.Publish(t.Context(), s.tx(late), overtaken))
		flow.write(s, 4, 1, 10)
		flow.verify(s, checker.Rules{Clean: true})

		flow.Sent(overtaken)
		must(t, late.Commit(t.Context()))
		flow.verify(s, checker.Rules{Clean: true})
	})
}

func TestARowOutlivesARelayThatTheBrokerNeverAnswered(t *testing.T) {
	onEachBroker(t, func(t *testing.T, broker testenv.Broker, p place, flow *pipeline) {
		link := proxy.New(t, broker.URL)
		s, unheard := p.open(t, outbox.Options{Lease: time.Second}), openBus(t, link.URL)
		link.BlackHole()
		flow.write(s, 4, 1, 10)
		held := newGate(unheard)
		held.open()
		stop := s.relay(held)
		receive(t, held.entered)
		stop()
		link.Close()

		s.relay(flow.bus)
		flow.verify(s, checker.Rules{Clean: true})
	})
}

func TestARelayCutOffFromItsDatabaseRepeatsOnlyWhatItHeld(t *testing.T) {
	onEachBroker(t, func(t *testing.T, _ testenv.Broker, p place, flow *pipeline) {
		const batch = 10
		opts := outbox.Options{BatchSize: batch, Lease: 2 * time.Second}
		s := p.open(t, opts)
		flow.write(s, 10, 1, 30)
		_, link := endRelayInMidBatch(t, p, opts, s, flow.bus)
		defer link.Heal() // or its stop would wait for the database
		s.awaitPending(0)
		flow.write(s, 10, 31, 31) // every repeat comes before these
		if repeats := flow.verify(s, checker.Rules{}).Redeliveries; repeats == 0 || repeats > 2*batch {
			t.Errorf("%d repeats, want 1 to %d", repeats, 2*batch)
		}
	})
}

func TestARowThatKafkaRefusesParksOnlyItsKey(t *testing.T) {
	url := testenv.Kafka(t)
	s, flow := newPlace(t, nativePgx).open(t, outbox.Options{}), newPipeline(t, url)
	must(t, servers.WithKafka(url, func(client *kgo.Client) error {
		res, err := (&kmsg.CreateTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{{
			Topic: flow.topic.Name, NumPartitions: 1, ReplicationFactor: 1,
			Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "max.message.bytes", Value: new("2000")}},
		}}}).RequestWith(t.Context(), client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(res.Topics[0].ErrorCode)
	}))
	flow.topic.Partitions = 1
	flow.subscribe(acknowledge)
	a1, a2, b1 := checker.Message{ID: strings.Repeat("x", 5000), Key: "A", Seq: 1}, checker.Message{Key: "A", Seq: 2}, checker.Message{Key: "B", Seq: 1}
	must(t, s.try(func(tx database.Tx) error { return flow.topic.Publish(t.Context(), s.tx(tx), a1, a2, b1) }))
	flow.Sent(b1)
	s.relay(flow.bus)
	status := s.await("a parked key", func(s outbox.Status) bool { return s.ParkedKeys == 1 && s.Pending == 2 })
	equal(t, "the parked key", status.Parked[0].Key, "A")
	testenv.Eventually(t, "the other key", flow.Pending)
	flow.Verify(t, checker.Rules{Clean: true}) // A2 would count as never sent

	flow.Sent(a2)
	equal(t, "dropped", got(s.Drop(t.Context(), outbox.Filter{All: true}))(t), 1)
	flow.verify(s, checker.Rules{Clean: true})
}
