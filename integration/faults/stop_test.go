package faults_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
)

func TestCleanStopRepeatsOnlyTheMessageThatWaitsToRetry(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		s.send(append([]string{"held"}, keys(99)...)...)
		_, leave := s.join(s.broker.URL, func(_ context.Context, m handler.Message[message]) error {
			if m.Key == "held" {
				return handler.RetryAfter(time.Hour, errNotYet)
			}
			return nil
		}, nil)
		s.until("the 99 later messages", func() bool { return s.handled() == 99 })
		leave()

		s.join(s.broker.URL, accept, nil)
		s.send(keys(99)...) // a repeat would come before these
		s.verify(checker.Rules{Clean: true})
	})
}

func TestRetriesHoldUpTheirOwnKeyAndNoOther(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		s.send("A", "A", "B")
		var otherCame atomic.Bool
		s.join(s.broker.URL, func(_ context.Context, m handler.Message[message]) error {
			if m.Key == "B" {
				otherCame.Store(true)
			} else if m.Data.Seq == 1 && (m.Attempt <= 2 || !otherCame.Load()) {
				return errNotYet
			}
			return nil
		}, &bus.SubscribeOptions{ListenerCount: 1, Retry: bus.Retry{MaxAttempts: bus.Forever, Delay: time.Millisecond, MaxDelay: 5 * time.Millisecond}})
		if retries := s.verify(checker.Rules{Clean: true}).Retries; retries < 2 {
			s.Errorf("%d retries, want 2 or more", retries)
		}
	})
}

func TestHandlerThatOutlastsAStopPublishesAndIsAcknowledged(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		s.send(slices.Repeat([]string{"k"}, 2)...)
		b, follower := s.open(s.broker.URL), s.next("k")
		running, stop := context.WithCancel(s.ctx)
		defer stop()
		s.must(s.topic.Subscribe(s.ctx, b, "sub", recorded(&s.check.Recorder, s.newMemberName(), func(ctx context.Context, _ handler.Message[message]) error {
			stop()
			select {
			case <-ctx.Done():
				s.Error("the handler's context ended with Run's")
			case <-time.After(time.Second): // stands for work
			}
			return s.publish(ctx, b, follower...)
		}), nil))
		s.must(b.Run(running))

		s.join(s.broker.URL, accept, nil)
		if report := s.verify(checker.Rules{Clean: true}); report.Sent != 3 || report.Redeliveries != 0 {
			s.Errorf("%d were sent and %d came again, want 3 and 0", report.Sent, report.Redeliveries)
		}
	})
}
