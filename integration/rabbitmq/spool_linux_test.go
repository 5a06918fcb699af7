//go:build chaos

package rabbitmq_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

// spoolFiles returns paths to this process's open temporary files of prefetched bodies.
func spoolFiles() (paths []string) {
	open, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range open {
		if target, _ := os.Readlink(path); strings.Contains(target, "lanebus-prefetch-") {
			paths = append(paths, path)
		}
	}
	return paths
}

// It is not parallel, since it would damage other tests' files.
func TestTemporaryFilesThatAreDamagedOrHandedOverLoseAndRepeatNothing(t *testing.T) {
	const count = 200
	for _, event := range []string{"damage", "hand-over"} {
		t.Run(event, func(t *testing.T) {
			url := testenv.RabbitMQ(t)
			observer := connect(t, url, nil)
			sub := declared(t, observer, 1)
			publishLarge(t, observer, sub.Topic, count)
			proceed := make(chan struct{})
			var handled atomic.Int64
			var seen [count]atomic.Bool
			start := func() member {
				return join(t, connect(t, url, nil), bus.Topic[[]byte]{Name: sub.Topic}, func(_ context.Context, m handler.Message[[]byte]) error {
					select {
					case <-proceed:
					case <-t.Context().Done():
					}
					if i, _ := strconv.Atoi(m.ID); seen[i].Swap(true) || !bytes.Equal(m.Data, largeBody(i)) {
						t.Errorf("message %d is repeated, or damaged", i)
					}
					handled.Add(1)
					return nil
				}, &bus.SubscribeOptions{MaxBytes: 4 << 20})
			}
			first := start()
			testenv.Eventually(t, "a temporary file with a body", func() error {
				for _, path := range spoolFiles() {
					if info, err := os.Stat(path); err == nil && info.Size() > 1<<20 {
						return nil
					}
				}
				return os.ErrNotExist
			})
			if event == "damage" {
				for _, path := range spoolFiles() {
					must(t, os.Truncate(path, 0))
				}
			}
			if close(proceed); event == "hand-over" {
				first.stop()
				start()
			}
			testenv.Eventually(t, "every message", func() error { return unless(handled.Load() >= count, "%d were handled", handled.Load()) })
			if left := spoolFiles(); len(left) > 0 {
				t.Errorf("%d files are still open", len(left))
			}
		})
	}
}
