package outbox_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
)

func TestTheWorkForARowDoesNotGrowWithTheBacklog(t *testing.T) { drainPastObstacles(t, 20_000, 100) }

// drainPastObstacles drains n rows from behind n of a waiting topic, beside n
// that are scheduled, with plans made for empty tables, and with every deleted row
// kept by an open writer. It judges the rows that PostgreSQL visited, not the time.
func drainPastObstacles(t *testing.T, n, batchSize int) {
	p := newPlace(t, nativePgx)
	admin := p.open(t, outbox.Options{})
	admin.exec("VACUUM ANALYZE")
	admin.exec("ALTER TABLE lanebus_outbox SET (autovacuum_enabled = false); ALTER TABLE lanebus_outbox_scheduled SET (autovacuum_enabled = false)")

	fill := func(to bus.Publisher, topic string) {
		for from := 0; from < n; from += 20_000 {
			must(t, to.Publish(t.Context(), bulk(topic, from, from+20_000, 1000)...))
		}
	}
	must(t, admin.try(func(tx database.Tx) error {
		fill(admin.tx(tx).After(time.Hour), "future")
		return nil
	}))

	const warmUps = 10
	t.Run("drain", func(t *testing.T) { // its sessions report their counts as they end
		s := p.open(t, outbox.Options{BatchSize: batchSize})
		counter, done := countTo(warmUps + n)
		s.relay(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
			if msgs[0].Topic == "lonely" {
				return transports.Fail(len(msgs), bus.Refused, bus.ErrNoSubscribers)
			}
			return counter.Publish(ctx, msgs...)
		}))
		must(t, s.tx(s.begin()).Publish(t.Context(), note("t", "open", 1)))
		for range warmUps {
			s.commit(note("t", "A", 1))
			time.Sleep(150 * time.Millisecond) // together, long enough for the open writer to count as long
		}
		// In one transaction, so that the relay meets it all at once.
		must(t, s.try(func(tx database.Tx) error {
			fill(s.tx(tx), "lonely")
			fill(s.tx(tx), "t")
			return nil
		}))
		began := time.Now()
		receive(t, done)
		t.Logf("%.0f rows/s", float64(n)/time.Since(began).Seconds())
	})

	testenv.Eventually(t, "the counts", func() error {
		if deleted := admin.number("SELECT n_tup_del FROM pg_stat_user_tables WHERE relname = 'lanebus_outbox'"); deleted < int64(warmUps+n) {
			return fmt.Errorf("%d rows are deleted", deleted)
		}
		return nil
	})
	visits := func(table string) int64 {
		return admin.number(`SELECT (seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes AS i WHERE i.relid = t.relid))::bigint
			FROM pg_stat_user_tables AS t WHERE relname = '` + table + "'")
	}
	pending, scheduled := visits("lanebus_outbox"), visits("lanebus_outbox_scheduled")
	t.Logf("%d visits to pending rows, and %d to scheduled ones", pending, scheduled)
	// Starting each read at the table's beginning would take 300 visits a row, or more.
	if pending > int64(60*n) || scheduled > int64(n/4) {
		t.Fatalf("too many for %d rows", n)
	}
}
