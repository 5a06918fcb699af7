//go:build chaos

package outbox_test

import (
	"testing"

	"github.com/lanebus/lanebus/outbox"
)

func TestAMillionRowsDrainSteadily(t *testing.T) { drainPastObstacles(t, 1_000_000, 1000) }

func TestTheTableLevelsOffUnderASteadyLoad(t *testing.T) {
	each(t, []string{nativePgx, sqlite}, func(t *testing.T, p place) {
		const rounds, rows = 20, 5000
		s := p.open(t, outbox.Options{})
		to, done := countTo(rounds * rows)
		s.relay(to)
		var first, size int64
		for round := range rounds {
			s.fill("t", rows, 1000)
			size = s.number(s.db.Dialect().Pick("SELECT pg_total_relation_size('lanebus_outbox')", "SELECT page_count FROM pragma_page_count"))
			if round == 0 {
				first = size
			}
			s.awaitPending(0)
			if p.driver != sqlite {
				s.exec("VACUUM (TRUNCATE false) lanebus_outbox") // as autovacuum would, once a minute
			}
		}
		receive(t, done)
		if size > first*rounds/4 {
			t.Fatalf("the size grew from %d to %d in %d rounds", first, size, rounds)
		}
	})
}
