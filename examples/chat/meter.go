package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"
)

// giveUpAfter is how long nothing may happen before what is missing counts as lost.
const giveUpAfter = 30 * time.Second

// meter follows a trial while it runs.
type meter struct {
	mu        sync.Mutex
	sends     int
	latencies map[string]time.Duration // by send
	failures  int
	peakLag   int
}

func newMeter() *meter { return &meter{latencies: map[string]time.Duration{}} }

func (m *meter) sent(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sends += n
	m.peakLag = max(m.peakLag, m.sends-len(m.latencies))
}

func (m *meter) failed() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failures++
}

func (m *meter) finished(send string, latency time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, seen := m.latencies[send]; !seen {
		m.latencies[send] = latency
	}
}

func (m *meter) read() (sends, finished int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sends, len(m.latencies)
}

// watch shows progress until allSent is closed and every send has been handled,
// or nothing moves any more.
func (m *meter) watch(ctx context.Context, allSent <-chan struct{}, name string, progress io.Writer) error {
	ticker := time.NewTicker(20 * time.Millisecond)
	defer ticker.Stop()
	last, moved, shown := 0, time.Now(), time.Now()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-allSent:
			allSent = nil
		case <-ticker.C:
		}
		sends, finished := m.read()
		if sends+finished != last {
			last, moved = sends+finished, time.Now()
		}
		over := allSent == nil && (finished == sends || time.Since(moved) > giveUpAfter)
		if over || time.Since(shown) > time.Second/2 {
			shown = time.Now()
			fmt.Fprintf(progress, "%s: %d of %d sends delivered, lag %d\n", name, finished, sends, max(sends-finished, 0))
		}
		if over {
			return nil
		}
	}
}

// complete adds what only the meter knows to the figures from the transcript.
func (m *meter) complete(f figures) figures {
	m.mu.Lock()
	defer m.mu.Unlock()
	f.RepeatedSends, f.Failures, f.PeakLag = m.sends-f.Sent, m.failures, m.peakLag
	if sorted := slices.Sorted(maps.Values(m.latencies)); len(sorted) > 0 {
		p99 := sorted[(len(sorted)*99+99)/100-1]
		f.P99Millis = float64(p99.Microseconds()) / 1000
	}
	return f
}
