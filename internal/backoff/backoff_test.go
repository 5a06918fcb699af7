package backoff

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestDelayDoublesWithinItsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		low := rapid.Int64Range(1, math.MaxInt64).Draw(t, "min")
		p := Policy{Min: time.Duration(low), Max: time.Duration(rapid.Int64Range(low, math.MaxInt64).Draw(t, "max"))}
		failures := rapid.IntRange(1, math.MaxInt).Draw(t, "failures")
		base := math.Min(float64(p.Min)*math.Pow(2, float64(failures-1)), float64(p.Max))
		if got := p.Delay(failures); got > p.Max || float64(got) < 0.79*base || float64(got) > 1.21*base {
			t.Fatalf("got %v, want about %v", got, time.Duration(base))
		}
	})
}
