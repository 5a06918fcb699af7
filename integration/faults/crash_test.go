package faults_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

// waiting is the subscription's backlog as the broker sees it.
func (s *stage) waiting() int64 {
	lags, err := admin.Lags(s.ctx, s.publisher)
	s.must(err)
	return lags[0].Waiting
}

func TestHeldMessageComesAgainAfterAKill(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		s.send(append([]string{"held"}, keys(99)...)...)
		victim := s.spawn(part{Hold: message{Key: "held", Seq: 1}})
		victim.await("holding")
		s.until("the 99 later messages to be settled", func() bool { return s.handled() == 99 && s.waiting() <= 1 })
		victim.Kill()

		s.join(s.broker.URL, accept, nil)
		s.verify(checker.Rules{})
	})
}

func TestPrefetchedMessagesSurviveManyKills(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		const kills = 25
		for range kills + 1 {
			s.send(keys(4)...)
		}
		for life := 1; life <= kills; life++ {
			victim := s.spawn(part{Hold: message{Key: "key-0", Seq: life}})
			victim.await("holding")
			victim.Kill()
		}
		s.join(s.broker.URL, accept, nil)
		s.verify(checker.Rules{})
	})
}

func TestLateAcknowledgementSettlesNothing(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		link := proxy.New(s.T, s.broker.URL)
		holding, cancelled := make(chan struct{}), make(chan struct{})
		released, release := context.WithCancel(s.ctx)
		defer release()
		var tries atomic.Int32
		// Nothing succeeds here but the late result, so whatever that settled would be lost.
		b, leave := s.join(s.broker.Impatient(link.URL), func(ctx context.Context, m handler.Message[message]) error {
			if m.Key != "held" || tries.Add(1) > 1 {
				return handler.Unavailable(errNotYet)
			}
			close(holding)
			<-ctx.Done()
			close(cancelled)
			<-released.Done()
			return nil
		}, nil)
		s.send("other", "held")
		s.await("the held message", holding)
		link.Refuse()
		s.await("the handler's context to end", cancelled)
		link.Heal()
		s.send(keys(10)...)
		s.until("the deliveries of the new connection", func() bool { return b.Stats()[0].InFlight == 12 })
		release()
		s.until("the held message to run again", func() bool { return tries.Load() > 1 })
		leave()

		b, _ = s.join(s.broker.URL, accept, nil)
		s.until("all twelve to come again", func() bool { return b.Stats()[0].Handled == 12 })
		s.verify(checker.Rules{})
	})
}

func TestFrozenMemberIsCancelledAndEffectsHappenOnce(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		database := testenv.Postgres(s.T)
		pool, err := pgxpool.New(s.ctx, database)
		s.must(err)
		s.Cleanup(pool.Close)
		_, err = pool.Exec(s.ctx, "CREATE TABLE effects (n bigserial, key text, seq int)")
		s.must(err)
		apply, err := withEffect(s.ctx, pool, accept)
		s.must(err)

		sleeper := s.spawn(part{Database: database, Hold: message{Key: "key-0", Seq: 2}})
		s.send(slices.Repeat(keys(10), 10)...)
		sleeper.await("holding")
		sleeper.Freeze()
		survivor, _ := s.join(s.broker.URL, apply, &bus.SubscribeOptions{ListenerCount: 64})
		s.send(slices.Repeat(keys(10), 10)...)
		s.until("the survivor to take over", func() bool { return survivor.Stats()[0].InFlight > 0 })
		sleeper.Thaw()
		sleeper.await("cancelled")

		var effects []message
		s.until("every effect", func() bool {
			rows, _ := pool.Query(s.ctx, "SELECT '', key, seq FROM effects ORDER BY n") // CollectRows has the error
			effects, err = pgx.CollectRows(rows, pgx.RowToStructByPos[message])
			s.must(err)
			return len(effects) >= 200 && s.waiting() == 0
		})
		s.check.Applied(effects...)
		s.verify(checker.Rules{Effects: true})
	})
}
