package lanes

import (
	"regexp"
	"runtime"
	"testing"
	"testing/synctest"
)

// Users' tests run in such bubbles, where a spin by the clock alone would never end.
func TestTheSpinEndsWhereTheClockStandsStill(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		s := &Scheduler{}
		s.mu.Lock()
		defer s.mu.Unlock()
		go func() {
			s.lockAhead(listenerStride)
			s.mu.Unlock()
		}()
		asleep, stacks := regexp.MustCompile(`(?s)\[sync\.Mutex\.Lock[^\[]*lockAhead`), make([]byte, 1<<20)
		for !asleep.Match(stacks[:runtime.Stack(stacks, true)]) {
			runtime.Gosched()
		}
	})
}
