package middleware_test

import (
	"slices"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/middleware"
)

func TestFilterAcknowledgesAndCountsWhatItDrops(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, s *scene) {
		s.subscribe(use(middleware.Filter(func(m raw) bool { return len(m.Data) == 1 })), nil)
		s.publish(1, 20, 3)
		must(t, bus.Topic[[]byte]{Name: numbers.Name}.Publish(t.Context(), s, []byte("not JSON")))
		s.Wait()
		if stats := s.Stats()[0]; !slices.Equal(s.handled, []int{1, 3}) || stats.Ignored != 2 || stats.DeadLettered != 0 {
			t.Errorf("handled %v with %+v", s.handled, stats)
		}
	})
}
