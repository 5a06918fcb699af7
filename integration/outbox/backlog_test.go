package outbox_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
)

func TestTheWorkForARowDoesNotGrowWithTheBacklog(t *testing.T) {
	t.Parallel()
	onEachBroker(t, func(t *testing.T, _ testenv.Broker, p place, flow *pipeline) {
		drainPastObstacles(t, p, flow, 20_000, 100)
	})
}

// addBacklog publishes the messages from..to of a series over 1,000 keys.
func (p *pipeline) addBacklog(tx bus.Publisher, from, to int) {
	const keys, atOnce = 1000, 20_000
	for ; from < to; from += atOnce {
		msgs := make([]checker.Message, min(atOnce, to-from))
		for i := range msgs {
			msgs[i] = checker.Message{Key: strconv.Itoa((from + i) % keys), Seq: 1 + (from+i)/keys}
		}
		must(p.t, p.topic.Publish(p.t.Context(), tx, msgs...))
		p.Sent(msgs...)
	}
}

// counting publishes to the broker, and closes done after n confirms.
func (p *pipeline) counting(n int) (to bus.Publisher, done <-chan struct{}) {
	counter, done := countTo(n)
	return bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
		if err := p.bus.Publish(ctx, msgs...); err != nil {
			return err
		}
		return counter.Publish(ctx, msgs...)
	}), done
}

// drainPastObstacles drains n rows from behind n of a waiting topic, beside n
// that are scheduled, with plans made for empty tables, and with every deleted row
// kept by an open writer. It judges the rows that PostgreSQL visited, not the time.
func drainPastObstacles(t *testing.T, p place, flow *pipeline, n, batchSize int) {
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
		broker, done := flow.counting(warmUps + n)
		s.relay(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
			if msgs[0].Topic == "lonely" { // scripted, as Kafka takes what nobody subscribes to
				return transports.Fail(len(msgs), bus.Refused, bus.ErrNoSubscribers)
			}
			return broker.Publish(ctx, msgs...)
		}))
		must(t, s.tx(s.begin()).Publish(t.Context(), note("t", "open", 1)))
		for i := range warmUps {
			must(t, s.try(func(tx database.Tx) error {
				flow.addBacklog(s.tx(tx), i, i+1)
				return nil
			}))
			time.Sleep(150 * time.Millisecond) // together, long enough for the open writer to count as long
		}
		// In one transaction, so that the relay meets it all at once.
		must(t, s.try(func(tx database.Tx) error {
			fill(s.tx(tx), "lonely")
			flow.addBacklog(s.tx(tx), warmUps, warmUps+n)
			return nil
		}))
		began := time.Now()
		select {
		case <-done:
		case <-time.After(waitLimit + time.Duration(n)*time.Millisecond):
			t.Fatal("the rows did not drain")
		}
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
	for step := range 10 { // the handler may be further behind than one wait allows
		testenv.Eventually(t, "the handler to catch up", func() error {
			if handled := int(flow.bus.Stats()[0].Handled); handled < (step+1)*n/10 {
				return fmt.Errorf("%d are handled", handled)
			}
			return nil
		})
	}
	testenv.Eventually(t, "every message", flow.Pending)
	flow.Verify(t, checker.Rules{Clean: true})
}
