package interop_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

// runs watches for a key that runs in two members at once. Unlike the checker it
// asks for no order, which a redrive ends, and allows other clients' repeats.
type runs struct {
	mu       sync.Mutex
	running  map[string]string // key to member
	handled  map[string]int    // by member
	seen     map[string]bool   // by message
	overlaps []string
}

func watchRuns(t *testing.T) *runs {
	r := &runs{running: map[string]string{}, handled: map[string]int{}, seen: map[string]bool{}}
	t.Cleanup(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.overlaps) > 0 {
			t.Errorf("a key ran in two members at once, %d times; first %s", len(r.overlaps), r.overlaps[0])
		}
	})
	return r
}

func (r *runs) begin(member, key, id string) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	other, busy := r.running[key]
	if busy {
		r.overlaps = append(r.overlaps, fmt.Sprintf("%s in %s and %s", key, other, member))
	} else {
		r.running[key] = member
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !busy {
			delete(r.running, key)
		}
		r.handled[member]++
		r.seen[id] = true
	}
}

func (r *runs) by(member string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.handled[member]
}

func (r *runs) saw(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.seen[id]
}

func (r *runs) await(t *testing.T, messages int) {
	t.Helper()
	testenv.Eventually(t, "every message", func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.seen) < messages {
			return fmt.Errorf("%d of %d are handled", len(r.seen), messages)
		}
		return nil
	})
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	testenv.Eventually(t, what, func() error {
		if !done() {
			return errors.New("not yet")
		}
		return nil
	})
}

func owned(b *bus.Bus) int { return len(b.Stats()[0].Partitions) }
