//go:build chaos

package faults_test

import (
	"context"
	"testing"
	"time"

	"github.com/lanebus/lanebus/handler"
)

func TestALongBacklogAtFullSpeedIsHealthy(t *testing.T) {
	onEachBroker(t, 8, func(s *stage) {
		s.send(keys(20_000)...)
		b, _ := s.join(s.broker.URL, func(context.Context, handler.Message[message]) error {
			time.Sleep(500 * time.Millisecond)
			return nil
		}, nil)
		s.until("a message to have been held for 40 s", func() bool {
			s.must(b.Health(s.ctx))
			held := b.Stats()[0].HeldKeys
			return len(held) > 0 && held[0].HeldFor > 40*time.Second
		})
	})
}
