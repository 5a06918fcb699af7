package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

func TestALateCommitIsPublishedInItsKeysOrder(t *testing.T) {
	t.Parallel()
	each(t, postgres, func(t *testing.T, p place) {
		s, broker := p.open(t, outbox.Options{}), newSink(t)
		s.relay(broker)
		overtakers := 0
		// The relay waits for a short transaction before it moves its floor, and watches a long one.
		for round, length := range []time.Duration{300 * time.Millisecond, 1500 * time.Millisecond} {
			late := s.begin()
			got(late.Exec(t.Context(), "SAVEPOINT nested"))(t)
			must(t, s.tx(late).Publish(t.Context(), note("t", "A", 3*round+1)))
			for began := time.Now(); time.Since(began) < length; s.awaitPending(0) {
				overtakers++
				s.commit(note("t", "B", overtakers))
			}
			must(t, s.tx(late).Publish(t.Context(), note("t", "A", 3*round+2)))
			must(t, late.Commit(t.Context()))
			s.commit(note("t", "A", 3*round+3))
			broker.await(overtakers + 3*round + 1)
			if m := broker.all()[overtakers+3*round]; m.ID != fmt.Sprint("A", 3*round+1) {
				t.Fatalf("%s overtook the late commit", m.ID)
			}
			s.awaitPending(0)
		}
		broker.judge(overtakers+6, 0)
	})
}

func TestAWaitingTopicHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s := p.open(t, outbox.Options{BatchSize: 20, Lease: 3 * time.Second})
		causes := map[string]error{"lonely": bus.ErrNoSubscribers, "changed": bus.ErrMismatch, "down": errors.New("no route \x00\xff")}
		broker := newSink(t).refusing(func(m transports.Message) error { return causes[m.Topic] })
		silent := newGate(broker)
		for _, topic := range []string{"lonely", "changed", "down", "silent", "fine"} {
			s.commit(notes(topic, 30, 10)...)
		}
		s.relay(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
			if msgs[0].Topic == "silent" {
				return silent.Publish(ctx, msgs...)
			}
			return broker.Publish(ctx, msgs...)
		}))
		status := s.await("three troubles", func(s outbox.Status) bool { return s.Pending == 1200 && len(s.Troubles) >= 3 })
		equal(t, "parked keys", status.ParkedKeys, 0)
		equal(t, "published", len(broker.all()), 300)
		s.awaitHealth(`messages to "lonely" wait: refused: ` + bus.ErrNoSubscribers.Error())
		s.awaitLog("topic=down")

		broker.refusing(nil)
		silent.open()
		s.awaitPending(0)
		broker.judge(1500, 0)
		s.awaitHealth("")
		s.awaitLog("flow again")
	})
}

func TestManySilentTopicsHoldUpNoOther(t *testing.T) {
	t.Parallel()
	const silentTopics, rows = 9, 100 // each has more than a relay takes of one topic
	s, broker := newPlace(t, nativePgx).open(t, outbox.Options{BatchSize: 20}), newSink(t)
	for i := range silentTopics {
		s.commit(notes(fmt.Sprint("silent", i), 25, rows/25)...)
	}
	s.commit(notes("fine", 25, rows/25)...)
	silent := newGate(broker)
	s.relay(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
		if msgs[0].Topic == "fine" {
			return broker.Publish(ctx, msgs...)
		}
		return silent.Publish(ctx, msgs...)
	}))
	s.awaitPending(silentTopics * rows)
	if strings.Contains(s.log.String(), "messages wait") {
		t.Error("the other topic had to wait until a publish was given up")
	}
	silent.open()
	s.awaitPending(0)
	broker.judge((silentTopics+1)*rows, 0)
}

func TestAHotKeyHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		const depth = 2000
		s, broker := p.open(t, outbox.Options{BatchSize: 50}), newSink(t)
		s.commit(append(notes("t", 1, depth), note("t", "cold", 1))...)
		var coldCame atomic.Bool
		s.relay(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
			if slices.ContainsFunc(msgs, func(m transports.Message) bool { return m.Key == "cold" }) {
				coldCame.Store(true)
			}
			if !coldCame.Load() {
				time.Sleep(20 * time.Millisecond) // a broker that is slower than the database
			}
			return broker.Publish(ctx, msgs...)
		}))
		if at := slices.IndexFunc(broker.await(depth+1), func(m transports.Message) bool { return m.Key == "cold" }); at > depth/2 {
			t.Errorf("the cold key waited for %d messages of the hot one", at)
		}
		broker.judge(depth+1, 0)
	})
}

func TestOrderHoldsWhilePublishesFailAtRandom(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s, luck := p.open(t, outbox.Options{BatchSize: 16}), rand.New(rand.NewPCG(1, 2))
		broker := newSink(t).refusing(func(transports.Message) error {
			return map[int]error{0: errors.New("a blip"), 1: bus.ErrInvalid}[luck.IntN(150)]
		})
		s.commit(slices.Concat(notes("hot", 1, 200), notes("few", 3, 100), notes("many", 100, 5))...)
		s.relay(broker)
		s.await("an empty outbox", func(status outbox.Status) bool {
			got(s.Retry(t.Context(), outbox.Filter{All: true}))(t)
			return status.Pending == 0
		})
		broker.judge(1000, 0)
	})
}

func TestLargeBodiesAreHeldInBoundedAmounts(t *testing.T) {
	t.Parallel()
	each(t, []string{nativePgx}, func(t *testing.T, p place) {
		s, count, largest := p.open(t, outbox.Options{}), atomic.Int64{}, atomic.Int64{}
		s.commit(slices.Repeat([]transports.Message{{Topic: "t", Body: make([]byte, 900_000)}}, 60)...)
		s.relay(bus.PublisherFunc(func(_ context.Context, msgs ...transports.Message) error {
			count.Add(int64(len(msgs)))
			largest.Store(max(largest.Load(), int64(len(msgs))))
			return nil
		}))
		s.awaitPending(0)
		if count.Load() != 60 || largest.Load() > 30 {
			t.Fatalf("%d messages came, up to %d at once", count.Load(), largest.Load())
		}
	})
}

func TestACleanStopRepeatsNothing(t *testing.T) {
	checker.Baseline(t) // it looks at the whole process, so no other test may run
	each(t, databases, func(t *testing.T, p place) {
		s, broker := p.open(t, outbox.Options{BatchSize: 50, Lease: time.Hour}), newSink(t)
		s.commit(notes("t", 10, 30)...)
		for range 5 {
			// The stop comes between the broker's storing a batch and its confirm.
			ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
			must(t, s.Relay(ctx, bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
				err := broker.Publish(ctx, msgs...)
				cancel()
				return errors.Join(err, ctx.Err())
			})))
			status := got(s.Status(t.Context()))(t)
			equal(t, "pending", int(status.Pending), 300-len(broker.all()))
			equal(t, "relays", status.Relays, 0)
		}
		s.relay(broker)
		s.awaitPending(0)
		broker.judge(300, 0)
	})
}

func TestAStopDoesNotWaitForEverForTheBroker(t *testing.T) {
	t.Parallel()
	s, silent := newPlace(t, sqlite).open(t, outbox.Options{Lease: time.Second}), newGate(newSink(t))
	s.commit(note("t", "A", 1))
	stop := s.relay(silent)
	receive(t, silent.entered)
	stop()
	equal(t, "pending", got(s.Status(t.Context()))(t).Pending, 1)
	s.awaitHealth("no relay is running")
}

func TestARelayEndsWithItsBus(t *testing.T) {
	t.Parallel()
	s, b := newPlace(t, sqlite).open(t, outbox.Options{}), got(bus.New(memory.New(nil), nil))(t)
	must(t, b.Close())
	s.commit(note("t", "A", 1))
	if err := s.Relay(t.Context(), b); !errors.Is(err, bus.ErrClosed) {
		t.Fatalf("got %v", err)
	}
	if err := s.Relay(t.Context(), (*bus.Bus)(nil)); !strings.Contains(fmt.Sprint(err), "nil") {
		t.Fatalf("got %v", err)
	}
}

func TestTheRelayListensForOtherProcesses(t *testing.T) {
	t.Parallel()
	p := newPlace(t, nativePgx)
	s := p.open(t, outbox.Options{PollInterval: time.Hour})
	heard := make(chan struct{}, 1000)
	background(t, func(ctx context.Context) error {
		_ = s.db.DB.(database.Listener).ListenFor(ctx, "lanebus_outbox", "", func() { heard <- struct{}{} }) // it ends with ctx
		return nil
	})
	receive(t, heard) // listening
	for _, driver := range postgres {
		place{driver, p.url}.open(t, outbox.Options{}).commit(note("t", "A", 1))
		receive(t, heard)
	}

	s.relay(newSink(t))
	const listeners = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
	s.await("the relay to listen", func(outbox.Status) bool { return s.number("SELECT count(*) "+listeners) == 2 })
	s.exec("SELECT pg_terminate_backend(pid, 60000) " + listeners)
	s.await("it to listen again", func(outbox.Status) bool { return s.number("SELECT count(*) "+listeners) == 1 })
}

func TestPollOnlyWritersAreFoundByPolling(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s, broker := p.open(t, outbox.Options{}), newSink(t)
		s.relay(broker)
		s.awaitSharing(1)
		p.open(t, outbox.Options{PollOnly: true}).commit(note("t", "A", 1))
		broker.await(1)
	})
}
