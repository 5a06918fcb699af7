package outbox_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
)

func refuseForGood(id string) func(transports.Message) error {
	return func(m transports.Message) error {
		if m.ID == id {
			return fmt.Errorf("%w: too large \x00\xff%s", bus.ErrInvalid, strings.Repeat("é", 1<<19))
		}
		return nil
	}
}

// parkA leaves key A parked at A1, with more rows behind it than a relay holds.
func parkA(t *testing.T, p place) (*service, *sink) {
	s, broker := p.open(t, outbox.Options{BatchSize: 4}), newSink(t).refusing(refuseForGood("A1"))
	var msgs []transports.Message
	for seq := 1; seq <= 50; seq++ {
		msgs = append(msgs, note("t", "A", seq))
	}
	s.commit(append(msgs, note("t", "B", 1))...)
	s.relay(broker)
	s.await("a parked key", func(s outbox.Status) bool { return s.ParkedKeys == 1 && s.Pending == 50 })
	return s, broker
}

func TestARefusedRowParksItsKeyUntilItIsRetried(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s, broker := parkA(t, p)
		s.commit(note("t", "A", 51), note("t", "B", 2))
		status := s.awaitPending(51)
		equal(t, "published", broker.ids(), "B1 B2")
		parked := status.Parked[0]
		if parked.Topic != "t" || parked.Key != "A" || parked.ID != "A1" || parked.Behind != 50 || len(parked.Error) > 2000 ||
			!strings.Contains(parked.Error, "too large") || time.Since(parked.Since).Abs() > time.Hour || status.OldestAge <= 0 {
			t.Fatalf("the status is %+v", status)
		}
		s.awaitHealth(`behind message "A1"`)
		s.awaitLog("its key is parked")

		for _, other := range []outbox.Filter{{ID: "A2"}, {Topic: "u"}, {Topic: "t", Key: "B"}} {
			equal(t, fmt.Sprint("retried by ", other), got(s.Retry(t.Context(), other))(t), 0)
		}
		equal(t, "retried", got(s.Retry(t.Context(), outbox.Filter{Topic: "t", Key: "A"}))(t), 1)
		s.await("it to be parked again", func(s outbox.Status) bool { return s.ParkedKeys == 1 })
		broker.refusing(nil)
		equal(t, "retried", got(s.Retry(t.Context(), outbox.Filter{ID: "A1"}))(t), 1)
		s.commit(note("t", "A", 52))
		s.awaitPending(0)
		broker.judge(54, 0)
		s.awaitHealth("")
	})
}

func TestDroppingAParkedRowFreesItsKey(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s, broker := parkA(t, p)
		if _, err := s.Drop(t.Context(), outbox.Filter{}); err == nil {
			t.Fatal("an empty filter was accepted")
		}
		equal(t, "dropped", got(s.Drop(t.Context(), outbox.Filter{All: true}))(t), 1)
		s.awaitPending(0)
		want := "B1"
		for seq := 2; seq <= 50; seq++ {
			want += fmt.Sprint(" A", seq)
		}
		equal(t, "published", broker.ids(), want)
	})
}

func TestErasingAKeyLeavesNothingOfIt(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s, broker := parkA(t, p)
		s.schedule(time.Now().Add(time.Hour), note("t", "A", 1), note("u", "A", 1), note("u", "C", 1), note("v", "C", 1))
		equal(t, "erased", got(s.Erase(t.Context(), "t", "A"))(t), 51)
		equal(t, "erased", got(s.Erase(t.Context(), "", "A"))(t), 1)
		equal(t, "purged", got(s.Purge(t.Context(), "u"))(t), 1)
		if _, err := s.Erase(t.Context(), "v", ""); err == nil {
			t.Fatal("an empty key was accepted")
		}
		s.commit(note("t", "A", 99))
		status := s.awaitPending(0)
		equal(t, "scheduled", status.Scheduled, 1)
		equal(t, "parked", status.ParkedKeys, 0)
		equal(t, "published", broker.ids(), "B1 A99")
	})
}

func TestARowThatTheBusRejectsIsParkedAlone(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s, b := p.open(t, outbox.Options{}), openBus(t, "memory://")
		s.commit(note("t", "", 1), note("t", "", 2), note("t", "", 3), note("t", "", 4), note("t", "", 5))
		s.exec(`UPDATE lanebus_outbox SET config = '{' WHERE message_id = '1'`)
		s.exec(`UPDATE lanebus_outbox SET config = '{"partitions":-1}' WHERE message_id = '2'`)
		s.exec(`UPDATE lanebus_outbox SET headers = body WHERE message_id = '3'`)
		s.relay(b)
		status := s.await("three parked rows", func(s outbox.Status) bool { return s.ParkedKeys == 3 && s.Pending == 3 })
		for i, words := range []string{"declaration", "Partitions", "headers"} {
			if !strings.Contains(status.Parked[i].Error, words) {
				t.Errorf("the error %q lacks %q", status.Parked[i].Error, words)
			}
		}
	})
}

func TestAScheduledMessageJoinsItsKeyWhenDue(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s, broker, now := p.open(t, outbox.Options{BatchSize: 2}), newSink(t), time.Now()
		s.schedule(now.Add(time.Hour), note("t", "A", 8), note("t", "A", 9), note("t", "A", 10))
		s.schedule(now.Add(-time.Minute), note("t", "A", 3), note("t", "A", 4))
		s.schedule(now.Add(-time.Hour), note("t", "A", 2))
		s.commit(note("t", "A", 1))

		restarted := p.open(t, outbox.Options{BatchSize: 2})
		restarted.relay(broker)
		broker.await(4)
		s.commit(note("t", "A", 5))
		due := time.Now().Add(300 * time.Millisecond)
		s.schedule(due, note("t", "A", 6))
		if m := broker.await(6)[5]; time.Now().Before(due) || !m.Time.Equal(due) {
			t.Fatalf("a message due at %v came early, or with the time %v", due, m.Time)
		}
		equal(t, "published", broker.ids(), "A1 A2 A3 A4 A5 A6")

		tx := s.begin()
		equal(t, "cancelled", got(s.tx(tx).Cancel(t.Context(), "A8", "A10"))(t), 2)
		tx.Rollback(t.Context())
		equal(t, "cancelled", got(s.Cancel(t.Context(), "A6", "A8", "A9", `"no,such\`))(t), 2)
		equal(t, "scheduled", s.awaitPending(0).Scheduled, 1)
	})
}

func TestAnOpenCancelHoldsUpNoOtherDueMessage(t *testing.T) {
	t.Parallel()
	each(t, postgres, func(t *testing.T, p place) {
		s, broker := p.open(t, outbox.Options{}), newSink(t)
		s.schedule(time.Now(), note("t", "A", 1), note("t", "B", 1))
		tx := s.begin()
		equal(t, "cancelled", got(s.tx(tx).Cancel(t.Context(), "A1"))(t), 1)
		s.relay(broker)
		broker.await(1)
		must(t, tx.Commit(t.Context()))
		equal(t, "scheduled", s.awaitPending(0).Scheduled, 0)
		equal(t, "published", broker.ids(), "B1")
	})
}

func TestAScheduledEventHasItsDueTimeAndTheRelaysSource(t *testing.T) {
	t.Parallel()
	s, b := newPlace(t, sqlite).open(t, outbox.Options{}), openBus(t, "memory://")
	topic := bus.Topic[string]{Name: "reminders", Type: func(string) string { return "reminder" }}
	came := make(chan handler.Meta, 1)
	must(t, topic.Subscribe(t.Context(), b, "mail", func(_ context.Context, m handler.Message[string]) error {
		came <- m.Meta
		return nil
	}, nil))
	background(t, b.Run)
	due := time.Now().Add(100 * time.Millisecond)
	must(t, s.try(func(tx database.Tx) error { return topic.Publish(t.Context(), s.tx(tx).At(due), "call") }))
	s.relay(b)
	if m := receive(t, came); !m.Time.Equal(due) || m.Source != source {
		t.Fatalf("the event has time %v and source %q, want %v", m.Time, m.Source, due)
	}
}
