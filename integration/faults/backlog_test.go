//go:build chaos

package faults_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
)

func TestLargeMessagesThatDidNotFitAreHeldBackAndNotDropped(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		blockOnLargeMessages(s)
		for i := range largeBacklog {
			s.check.Sent(message{Key: strconv.Itoa(i % largeBacklogKeys), Seq: 1 + i/largeBacklogKeys})
		}
		b := s.open(s.broker.URL)
		s.must(bus.Topic[[]byte]{Name: s.topic.Name}.Subscribe(s.ctx, b, "sub", func(_ context.Context, m handler.Message[[]byte]) error {
			seq, err := strconv.Atoi(m.ID)
			s.check.Handled("member", message{Key: m.Key, Seq: seq})
			return err
		}, nil))
		dbtest.Background(s.T, b.Run)
		s.verify(checker.Rules{Clean: true})
	})
}

func TestHeapDoesNotGrowWithTheBacklog(t *testing.T) {
	onEachBroker(t, 8, func(s *stage) {
		s.addBacklog(100_000, 256, 1000)
		small := s.blockedHeap()
		s.addBacklog(900_000, 256, 1000)
		large := s.blockedHeap()
		s.Logf("heap with 100,000 waiting: %d KiB; with 1,000,000: %d KiB", small>>10, large>>10)
		if large > small+small/5+mebibyte {
			s.Error("the heap grew with the backlog")
		}
	})
}
