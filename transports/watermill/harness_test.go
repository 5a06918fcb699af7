package watermill_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	quiet = bus.Options{Logger: slog.New(slog.DiscardHandler)}

	// steps carries texts such as "a1", keyed by their first letter.
	steps = bus.Topic[[]byte]{Name: "steps", Key: func(s []byte) string { return string(s[:1]) }}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v and %q", err, kind, text)
	}
}

func newBus(t *testing.T, transport transports.Transport) *bus.Bus {
	t.Helper()
	b, err := bus.New(transport, &quiet)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return b
}

// runFor runs b for a span of a bubble's fake time.
func runFor(t *testing.T, b *bus.Bus, span time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), span)
	defer cancel()
	must(t, b.Run(ctx))
	synctest.Wait()
}

type journal struct {
	mu      sync.Mutex
	entries []string
}

func (j *journal) note(entry string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

// want checks the entries since the last call.
func (j *journal) want(t *testing.T, entries string) {
	t.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	if got := strings.Join(j.entries, " "); got != entries {
		t.Fatalf("got %q, want %q", got, entries)
	}
	j.entries = nil
}
