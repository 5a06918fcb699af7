package topology

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

func TestTheEndOfASteadyFlowBringsTheTopicsBindingForward(t *testing.T) {
	feed := ask{binding{From: "orders", To: "billing.orders:keys"}, true}
	// An x is a round that follows a delivery, or one that asks for the binding.
	for traffic, want := range map[string]string{
		"..........":   "..........",
		"xxxxxxxxxx":   "..........",
		"x.xx.xxx..":   "..........",
		"xxxx..xxxxx.": "....x......x",
	} {
		v := &inventory{armed: true, beat: &beat{feed: feed}, feedAt: time.Now()}
		w, got := &watcher{inventory: v, delivered: new(atomic.Bool)}, ""
		for _, round := range traffic {
			if round == 'x' {
				w.delivered.Store(true)
			}
			c := &check{watcher: w}
			if c.plan(false, time.Hour); slices.Contains(c.asks, feed) {
				got += "x"
			} else {
				got += "."
			}
		}
		if got != want {
			t.Errorf("with deliveries %s it asks at %s, want %s", traffic, got, want)
		}
	}
}
