package outbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
)

func TestWaitingKeysOfAHeldUpTopicAreListedAndCanBeDroppedByName(t *testing.T) {
	t.Parallel()
	each(t, drivers, func(t *testing.T, p place) {
		// A trouble shows only while its relay's lease lasts, so that must outlast a slow renewal.
		opts := outbox.Options{PollInterval: time.Hour, Lease: time.Minute}
		s, broker := p.open(t, opts), newSink(t).refusing(func(transports.Message) error { return bus.ErrNoSubscribers })
		s.commit(note("t", "A", 1), note("t", "A", 2), note("t", "B", 1), note("t", "B", 2))
		equal(t, "dropped with no trouble", got(s.Drop(t.Context(), outbox.Filter{Key: "A"}))(t), 0)
		s.relay(broker)
		waiting := s.await("a trouble", func(s outbox.Status) bool { return len(s.Troubles) == 1 }).Waiting
		if len(waiting) != 2 || waiting[0].Key != "A" || waiting[1].ID != "B1" || waiting[0].Since.IsZero() || !strings.Contains(waiting[0].Error, "no subscription") {
			t.Fatalf("waiting is %+v", waiting)
		}
		for _, wide := range []outbox.Filter{{All: true}, {Topic: "t"}, {ID: "A2"}, {Topic: "u", Key: "A"}} {
			equal(t, "dropped", got(s.Drop(t.Context(), wide))(t), 0)
		}
		equal(t, "retried", got(s.Retry(t.Context(), outbox.Filter{Key: "A"}))(t), 1)
		equal(t, "dropped by key", got(s.Drop(t.Context(), outbox.Filter{Key: "A"}))(t), 1)
		equal(t, "dropped by ID", got(s.Drop(t.Context(), outbox.Filter{ID: "B1"}))(t), 1)
		s.awaitRenewals(2)
		broker.refusing(nil)
		s.awaitPending(0)
		if ids := broker.ids(); ids != "A2 B2" && ids != "B2 A2" {
			t.Errorf("published: %s", ids)
		}
	})
}

func TestAKeyWhoseParkedRowIsGoneIsFreed(t *testing.T) {
	t.Parallel()
	s, broker := newPlace(t, sqlite).open(t, rarely), newSink(t)
	s.commit(note("t", "A", 1))
	s.exec("INSERT INTO lanebus_outbox_parked SELECT lane, id - 1, 0, 'retrying: sent by another relay' FROM lanebus_outbox")
	s.relay(broker)
	broker.await(1)
}
