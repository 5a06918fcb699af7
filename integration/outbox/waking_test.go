package outbox_test

import (
	"testing"
	"time"

	"github.com/lanebus/lanebus/outbox"
)

// rarely has the shortest lease, so that awaitRenewals is quick.
var rarely = outbox.Options{PollInterval: time.Hour, Lease: 2 * time.Second}

// awaitRenewals waits for a relay to renew its lease n times, each in a turn of its loop.
func (s *service) awaitRenewals(n int) {
	s.t.Helper()
	const expiry = "SELECT coalesce(max(expires_at), 0) FROM lanebus_outbox_relays"
	for range n {
		before := s.number(expiry)
		s.await("a renewal", func(outbox.Status) bool { return s.number(expiry) != before })
	}
}

// idleRelay starts a relay that only a wake-up will make read again.
func idleRelay(t *testing.T, p place, opts outbox.Options) (*service, *sink) {
	s, broker := p.open(t, opts), newSink(t)
	s.relay(broker)
	if p.driver == nativePgx && !opts.PollOnly {
		s.await("the relay to listen", func(outbox.Status) bool {
			return s.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%' AND state = 'idle'") > 0
		})
	}
	s.awaitRenewals(4)
	return s, broker
}

func TestAnIdleRelayReadsOnlyWhenItsOwnProcessWakesIt(t *testing.T) {
	t.Parallel()
	each(t, drivers, func(t *testing.T, p place) {
		opts := rarely
		opts.PollOnly = true
		s, broker := idleRelay(t, p, opts)
		p.open(t, opts).commit(note("t", "A", 1))
		s.awaitRenewals(7)
		equal(t, "published with no wake-up", broker.ids(), "")
		s.commit(note("t", "A", 2))
		broker.await(2)

		s.awaitRenewals(4)
		slow := s.begin()
		must(t, s.tx(slow).Publish(t.Context(), note("t", "A", 3)))
		time.Sleep(500 * time.Millisecond) // the commit comes long after the wake-up
		must(t, slow.Commit(t.Context()))
		broker.await(3)
	})
}

func TestANotificationWakesAnIdleRelay(t *testing.T) {
	t.Parallel()
	each(t, []string{nativePgx, sqlPgx, libPQ}, func(t *testing.T, p place) {
		s, broker := idleRelay(t, place{nativePgx, p.url}, rarely)
		writer := p.open(t, outbox.Options{})
		writer.commit(note("t", "A", 1))
		broker.await(1)

		s.awaitRenewals(4)
		undone := writer.begin()
		must(t, writer.tx(undone).Publish(t.Context(), note("t", "B", 1)))
		undone.Rollback(t.Context())
		writer.commit(note("t", "A", 2))
		broker.await(2)
	})
}

func TestOnlyItsOwnSchemaAndOlderWritersWakeARelay(t *testing.T) {
	t.Parallel()
	p := newPlace(t, nativePgx)
	s, broker := idleRelay(t, p, rarely)
	s.exec("CREATE SCHEMA tenant")
	p.open(t, outbox.Options{PollOnly: true}).commit(note("t", "A", 1))
	p.open(t, outbox.Options{Table: "tenant.lanebus_outbox"}).commit(note("t", "B", 1))
	s.awaitRenewals(4)
	equal(t, "published", broker.ids(), "")
	s.exec("NOTIFY lanebus_outbox")
	broker.await(1)
}

func TestScheduledRowsLeaveIdleRelaysWithNoWakeUp(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		opts := rarely
		opts.PollOnly = true
		s, broker := idleRelay(t, p, opts)
		p.open(t, opts).relay(broker)
		s.awaitSharing(2)
		s.awaitRenewals(6)
		p.open(t, opts).schedule(time.Now(), notes("t", 20, 1)...)
		broker.await(20)
	})
}
