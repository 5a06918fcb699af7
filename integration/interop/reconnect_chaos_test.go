//go:build chaos && !race

package interop_test

import (
	"bufio"
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

// TestReconnect reads its list of sent messages with no lock and without waiting
// for the publishers, so it cannot run under the race detector.
func TestWatermillsReconnectTestPassesThroughOutages(t *testing.T) {
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		link := proxy.New(t, broker.URL)
		features := suiteFeatures(t, false)
		var outages atomic.Int32
		features.RestartServiceCommand = commandThatCalls(t, func() {
			link.Refuse()
			time.Sleep(time.Second) // the outage's length
			outages.Add(1)
			link.Heal()
		})
		pubSub := suitePubSub(link.URL, open(t, link.URL))
		tests.TestReconnect(t, tests.TestContext{TestID: tests.NewTestID(), Features: features},
			func(t *testing.T) (message.Publisher, message.Subscriber) {
				publisher, subscriber := pubSub(t, "suite")
				return publisher, lagging{subscriber}
			})
		if outages.Load() != 2 {
			t.Errorf("there were %d outages, want 2", outages.Load())
		}
	})
}

// commandThatCalls returns a command line, each run of which calls f in this process.
func commandThatCalls(t *testing.T, f func()) []string {
	path := filepath.Join(t.TempDir(), "calls")
	must(t, syscall.Mkfifo(path, 0o600))
	calls, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(calls); lines.Scan() && lines.Text() == "call"; {
			f()
		}
	})
	t.Cleanup(func() {
		_, err := calls.WriteString("end\n")
		must(t, err)
		reading.Wait()
		must(t, calls.Close())
	})
	return []string{"sh", "-c", `echo call > "$0"`, path}
}

// lagging holds back the message that completes TestReconnect's count, so that
// the test has heard of the last publishes when it compares its lists.
type lagging struct{ message.Subscriber }

func (l lagging) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	const count = 10_000
	in, err := l.Subscriber.Subscribe(ctx, topic)
	if err != nil {
		return nil, err
	}
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		seen := map[string]bool{}
		for msg := range in {
			if seen[msg.UUID] = true; len(seen) == count {
				time.Sleep(2 * time.Second)
			}
			select {
			case out <- msg:
			case <-msg.Context().Done():
			}
		}
	}()
	return out, nil
}
