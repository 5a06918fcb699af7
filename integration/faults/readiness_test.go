package faults_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/telemetry/health"
)

func probe(b *bus.Bus, path string) (status int, body string) {
	w := httptest.NewRecorder()
	health.New(b, &health.Options{Timeout: time.Minute}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

func TestAFailingKeyThatHoldsUpOthersIsNamedAndTheProcessStaysReady(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		s.send(slices.Concat(slices.Repeat([]string{"bad"}, 5000), keys(10))...)
		b, _ := s.join(s.broker.URL, func(_ context.Context, m handler.Message[message]) error {
			if m.Key == "bad" {
				return errors.New("card declined")
			}
			return nil
		}, nil)
		s.until("Health to name the key and its error", func() bool {
			text := fmt.Sprint(b.Health(s.ctx))
			return strings.Contains(text, `key "bad"`) && strings.Contains(text, "card declined")
		})
		if status, body := probe(b, "/readyz"); status != http.StatusOK {
			s.Errorf("readiness answers %d: %s", status, body)
		}
		if _, body := probe(b, "/stuckz"); !strings.Contains(body, `"key":"bad"`) || !strings.Contains(body, "card declined") {
			s.Errorf("the key is not among the stuck: %s", body)
		}
	})
}

func TestABatchStartsWhenAPartitionCanAddNoMore(t *testing.T) {
	onEachBroker(t, 8, func(s *stage) {
		b, calls := s.open(s.broker.URL), make(chan struct{}, 1)
		s.must(s.topic.SubscribeBatch(s.ctx, b, "sub", func(context.Context, []handler.Message[message]) error {
			select {
			case calls <- struct{}{}:
			default:
			}
			return nil
		}, bus.Batch{Size: 2000, Wait: time.Hour}, &bus.SubscribeOptions{Window: 1000}))
		go func() { _ = b.Run(s.ctx) }() // Close ends it
		s.send("a")
		s.until("the first message", func() bool { return b.Stats()[0].InFlight == 1 })
		s.send(slices.Repeat([]string{"d"}, 3000)...) // in another partition
		s.until("a call", func() bool { return len(calls) > 0 })
	})
}
