package transporttest

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/lanebus/lanebus/handler"
)

// ledger records what the members of one subscription finished.
type ledger struct {
	rig     *rig
	changed chan struct{}

	mu       sync.Mutex
	finished map[string][]int // sequence numbers by key, in the order handled
	running  map[string]bool
}

func (r *rig) newLedger() *ledger {
	return &ledger{rig: r, changed: make(chan struct{}, 1), finished: map[string][]int{}, running: map[string]bool{}}
}

func (l *ledger) accept(_ context.Context, m handler.Message[note]) error {
	l.mu.Lock()
	l.finished[m.Data.Key] = append(l.finished[m.Data.Key], m.Data.Seq)
	l.mu.Unlock()
	select {
	case l.changed <- struct{}{}:
	default:
	}
	return nil
}

// after records a message if h succeeds, and fails the test if h runs twice at
// once for one key.
func (l *ledger) after(h handler.Func[note]) handler.Func[note] {
	return func(ctx context.Context, m handler.Message[note]) error {
		if l.setRunning(m.Key, true) {
			l.rig.Errorf("two handlers ran at once for key %q", m.Key)
		}
		defer l.setRunning(m.Key, false)
		if err := h(ctx, m); err != nil {
			return err
		}
		return l.accept(ctx, m)
	}
}

func (l *ledger) setRunning(key string, running bool) (was bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	was, l.running[key] = l.running[key], running
	return was
}

func (l *ledger) of(key string) []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.finished[key])
}

// await waits until every note sent for keys has been handled. No keys means all.
func (l *ledger) await(keys ...string) {
	l.rig.Helper()
	if len(keys) == 0 {
		keys = slices.Collect(maps.Keys(l.rig.sent))
	}
	for _, key := range keys {
		for len(slices.Compact(slices.Sorted(slices.Values(l.of(key))))) < l.rig.sent[key] {
			select {
			case <-l.changed:
			case <-l.rig.ctx.Done():
				l.rig.Fatalf("timed out: key %q has handled %v of %d", key, l.of(key), l.rig.sent[key])
			}
		}
	}
}

// wantOnceInOrder waits for every note, and wants each handled once, in order.
func (l *ledger) wantOnceInOrder() {
	l.rig.Helper()
	l.await()
	for key, sent := range l.rig.sent {
		if got := l.of(key); len(got) != sent || !slices.IsSorted(got) {
			l.rig.Errorf("key %q was handled as %v, want 1 to %d, once each and in order", key, got, sent)
		}
	}
}
