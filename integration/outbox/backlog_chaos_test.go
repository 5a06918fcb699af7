//go:build chaos

package outbox_test

import (
	"testing"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox"
)

func TestAMillionRowsDrainSteadily(t *testing.T) {
	onEachBroker(t, func(t *testing.T, _ testenv.Broker, p place, flow *pipeline) {
		drainPastObstacles(t, p, flow, 1_000_000, 1000)
	})
}

func TestTheTableLevelsOffUnderASteadyLoad(t *testing.T) {
	testenv.EachBroker(t, levelOff)
}

func levelOff(t *testing.T, broker testenv.Broker) {
	each(t, []string{nativePgx, sqlite}, func(t *testing.T, p place) {
		const rounds, rows = 20, 5000
		s, flow := p.open(t, outbox.Options{}), newPipeline(t, broker.URL)
		flow.subscribe(acknowledge)
		s.relay(flow.bus)
		var first, size int64
		for round := range rounds {
			must(t, s.try(func(tx database.Tx) error {
				flow.addBacklog(s.tx(tx), round*rows, (round+1)*rows)
				return nil
			}))
			size = s.number(s.pick("SELECT pg_total_relation_size('lanebus_outbox')", "SELECT page_count FROM pragma_page_count"))
			if round == 0 {
				first = size
			}
			s.awaitPending(0)
			if p.driver != sqlite {
				s.exec("VACUUM (TRUNCATE false) lanebus_outbox") // as autovacuum would, once a minute
			}
		}
		flow.verify(s, checker.Rules{Clean: true})
		if size > first*rounds/4 {
			t.Fatalf("the size grew from %d to %d in %d rounds", first, size, rounds)
		}
	})
}
