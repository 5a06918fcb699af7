package faults_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
)

var errNotYet = errors.New("not yet")

func TestMembersJoinAndLeaveWithoutARepeat(t *testing.T) {
	onEachBroker(t, 8, func(s *stage) {
		seed := rand.Uint64()
		s.Logf("seed %d", seed)
		random := rand.New(rand.NewPCG(seed, 0))
		var unstuck atomic.Bool
		work := func(_ context.Context, m handler.Message[message]) error {
			if m.Key == "stuck-1" || m.Key == "stuck-2" {
				if !unstuck.Load() {
					return handler.Unavailable(handler.RetryAfter(200*time.Millisecond, errNotYet))
				}
			}
			time.Sleep(rand.N(2 * time.Millisecond)) // stands for work
			return nil
		}

		var buses []*bus.Bus
		var leaves []func()
		join := func() {
			b, leave := s.join(s.broker.URL, work, &bus.SubscribeOptions{ListenerCount: 4})
			buses, leaves = append(buses, b), append(leaves, leave)
		}
		join()
		for range 30 {
			s.send(append(slices.Repeat(keys(100), 4), "stuck-1", "stuck-2")...)
			before := s.handled()
			if len(buses) < 2 || len(buses) < 4 && random.IntN(2) == 0 {
				join()
			} else {
				i := random.IntN(len(buses))
				leaves[i]()
				buses, leaves = slices.Delete(buses, i, i+1), slices.Delete(leaves, i, i+1)
			}
			// Half of the changes land in the middle of the last one's rebalance.
			if random.IntN(2) == 0 {
				s.send(keys(100)...)
				s.until("progress", func() bool { return s.handled() >= before+100 })
			}
		}
		for len(buses) < 4 {
			join()
		}
		s.until("an even spread", func() bool {
			s.send(keys(100)...) // RabbitMQ shows an owner only by delivering to it
			return !slices.ContainsFunc(buses, func(b *bus.Bus) bool { return len(b.Stats()[0].Partitions) != 2 })
		})
		unstuck.Store(true)
		s.until("the lag to reach zero", func() bool { return s.check.Pending() == nil && s.waiting() == 0 })
		s.verify(checker.Rules{Clean: true})
	})
}

func TestHandOverDoesNotWaitForBackOffsInAFullWindow(t *testing.T) {
	onEachBroker(t, 2, func(s *stage) {
		stuck, leave := s.join(s.broker.URL, func(context.Context, handler.Message[message]) error {
			return handler.RetryAfter(10*time.Minute, errNotYet)
		}, nil)
		s.send(slices.Repeat(keys(100), 60)...)
		s.until("both windows to be full", func() bool {
			owned := stuck.Stats()[0].Partitions
			return len(owned) == 2 && min(owned[0].InFlight, owned[1].InFlight) >= 256
		})

		// The faults that this guards against wait out a drain or a rebalance timeout.
		soon, cancel := context.WithTimeout(s.ctx, 25*time.Second)
		defer cancel()
		s.join(s.broker.URL, func(context.Context, handler.Message[message]) error {
			cancel()
			return nil
		}, nil)
		if <-soon.Done(); !errors.Is(soon.Err(), context.Canceled) {
			s.Fatal("the new member got nothing to do")
		}
		leave()
		s.verify(checker.Rules{Clean: true})
	})
}
