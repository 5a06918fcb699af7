package checker

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// Baseline fails the test if, after the clean-ups registered later than this
// call, the process holds goroutines or sockets that it does not hold now. It
// is not for parallel tests. Sockets are counted on Linux only.
func Baseline(t testing.TB) {
	t.Helper()
	before := sockets()
	known := []goleak.Option{
		goleak.IgnoreCurrent(),
		// sarama's metrics library starts this once per process.
		goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"),
	}
	t.Cleanup(func() {
		deadline := time.Now().Add(baselineTimeout)
		for {
			leak, opened := goleak.Find(known...), 0
			for socket := range sockets() {
				if !before[socket] {
					opened++
				}
			}
			switch {
			case leak == nil && opened == 0:
				return
			case time.Now().After(deadline):
				t.Errorf("checker: %d sockets are left open; goroutines: %v", opened, leak)
				return
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
}

var baselineTimeout = 30 * time.Second

func sockets() map[string]bool {
	open := map[string]bool{}
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, "socket:") {
			open[target] = true
		}
	}
	return open
}
