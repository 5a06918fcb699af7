package outbox_test

import (
	"testing"
	"time"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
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
	t.Parallel()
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
	t.Parallel()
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
	t.Parallel()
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

func TestRowsPendingInADumpReachTheirHandlerAfterTheRestore(t *testing.T) {
	t.Parallel()
	servers.NeedPostgresTools(t)
	onEachBroker(t, func(t *testing.T, _ testenv.Broker, p place, flow *pipeline) {
		s := p.open(t, outbox.Options{})
		stop := s.relay(flow.bus)
		flow.write(s, 4, 1, 10)
		s.awaitPending(0)
		stop()
		flow.write(s, 4, 11, 20)

		s = p.restored(t).open(t, outbox.Options{})
		flow.write(s, 4, 21, 25)
		s.relay(flow.bus)
		flow.write(s, 4, 26, 30)
		flow.verify(s, checker.Rules{Clean: true})
	})
}
