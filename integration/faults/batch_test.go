package faults_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
)

func TestPoisonMessageIsIsolatedFromItsBatch(t *testing.T) {
	onEachBroker(t, 2, func(s *stage) {
		s.send(slices.Repeat(keys(20), 20)...)
		poison := message{Key: "key-3", Seq: 7}
		b := s.open(s.broker.URL)
		s.must(s.topic.SubscribeBatch(s.ctx, b, "sub", func(_ context.Context, batch []handler.Message[message]) error {
			if slices.ContainsFunc(batch, func(m handler.Message[message]) bool { return m.Data == poison }) {
				return errNotYet
			}
			for _, m := range batch {
				s.check.Handled("member", m.Data)
			}
			return nil
		}, bus.Batch{Size: 50}, &bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 2}}))
		stopped := make(chan error)
		go func() { stopped <- b.Run(s.ctx) }()
		s.until("all but the poison", func() bool { return s.handled() == 399 })
		s.must(errors.Join(b.Close(), <-stopped))

		if got := s.deadBodies(); len(got) != 1 || !strings.Contains(got[0], `"key":"key-3","seq":7`) {
			s.Fatalf("the dead letters are %q, want the poison alone", got)
		}
		s.check.DeadLettered(poison)
		s.verify(checker.Rules{Clean: true})
	})
}
