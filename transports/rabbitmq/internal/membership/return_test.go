package membership

import (
	"testing"
	"time"
)

// settled returns members at rest, each in the slot of its number, whose queues all have a key in back-off.
func settled(seed uint64, level bool, members int) *world {
	w := newWorld(seed, level)
	for _, q := range w.queues {
		q.backOff = true
	}
	for range members {
		w.join()
		w.pass(time.Second + w.upTo(time.Second))
	}
	w.pass(settleTime)
	return w
}

func TestMemberThatWasCutOffGetsItsQueuesBack(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		w := settled(seed, seed%2 == 0, 2)
		last := w.members[1] // so nobody takes its slot
		last.down = true
		w.pass(settleTime)
		last.wake()
		w.pass(5 * time.Second)
		if err := w.spread(); err != nil {
			t.Errorf("seed %d: %v\n%v", seed, err, w)
		}
	}
}
