// Package faults_test holds the faults that read the same on both brokers.
package faults_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	_ "github.com/lanebus/lanebus/transports/all"
)

func TestMain(m *testing.M) {
	if part := os.Getenv(childVariable); part != "" {
		playChild(part)
		return
	}
	m.Run()
}

type message = checker.Message

func topicNamed(name string, partitions int) bus.Topic[message] {
	return bus.Topic[message]{Name: name, Partitions: partitions, Key: func(m message) string { return m.Key }}
}

// stage is one test's topic, with the subscription "sub" declared.
type stage struct {
	*testing.T
	broker    testenv.Broker
	ctx       context.Context //nolint:containedctx // the test's deadline
	topic     bus.Topic[message]
	check     *checker.Checker
	publisher *bus.Bus
	seq       map[string]int
	members   int
	records   []string // children's files
}

// onEachBroker also checks that the test leaves no goroutine or socket behind.
func onEachBroker(t *testing.T, partitions int, test func(*stage)) {
	testenv.Isolated(t, func(t *testing.T) { playOnEachBroker(t, partitions, test) })
}

func playOnEachBroker(t *testing.T, partitions int, test func(*stage)) {
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		checker.Baseline(t)
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		t.Cleanup(cancel)
		s := &stage{T: t, broker: broker, ctx: ctx, topic: topicNamed(testenv.Name(t), partitions), check: checker.New(), seq: map[string]int{}}
		s.publisher = s.open(broker.URL)
		s.must(s.topic.Subscribe(ctx, s.publisher, "sub", accept, nil))
		test(s)
	})
}

func accept(context.Context, handler.Message[message]) error { return nil }

func (s *stage) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *stage) open(url string) *bus.Bus {
	s.Helper()
	b, err := bus.Open(s.ctx, url, &bus.Options{Logger: slog.New(slog.NewTextHandler(s.Output(), nil))})
	s.must(err)
	s.Cleanup(func() { _ = b.Close() }) // with the broker down it may well fail
	return b
}

func (s *stage) newMemberName() string {
	s.members++
	return fmt.Sprint("member-", s.members)
}

// join runs a member whose handler is recorded. leave stops it cleanly.
func (s *stage) join(url string, h handler.Func[message], opts *bus.SubscribeOptions) (b *bus.Bus, leave func()) {
	s.Helper()
	b, name := s.open(url), s.newMemberName()
	s.must(s.topic.Subscribe(s.ctx, b, "sub", recorded(&s.check.Recorder, name, h), opts))
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(s.ctx)
	running.Go(func() {
		if err := b.Run(ctx); err != nil {
			s.Error(err)
		}
	})
	leave = func() {
		stop()
		running.Wait()
		_ = b.Close() // as above
	}
	s.Cleanup(leave)
	return b, leave
}

func recorded(recorder *checker.Recorder, member string, h handler.Func[message]) handler.Func[message] {
	return func(ctx context.Context, m handler.Message[message]) error {
		finish, err := recorder.Handling(member, m.Data), context.Canceled
		defer func() { finish(err) }()
		err = h(ctx, m)
		return err
	}
}

// next returns the next message of each key.
func (s *stage) next(keys ...string) []message {
	messages := make([]message, len(keys))
	for i, key := range keys {
		s.seq[key]++
		messages[i] = message{Key: key, Seq: s.seq[key]}
	}
	return messages
}

func (s *stage) send(keys ...string) {
	s.Helper()
	messages := s.next(keys...)
	s.must(s.topic.Publish(s.ctx, s.publisher, messages...))
	s.check.Sent(messages...)
}

func keys(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprint("key-", i)
	}
	return all
}

func (s *stage) await(what string, signal <-chan struct{}) {
	s.Helper()
	select {
	case <-signal:
	case <-s.ctx.Done():
		s.Fatalf("timed out waiting for %s", what)
	}
}

// until polls what the members and their records show.
func (s *stage) until(what string, holds func() bool) {
	s.Helper()
	testenv.Eventually(s.T, what, func() error {
		if err := s.check.Load(s.records...); err != nil || holds() {
			return err
		}
		return fmt.Errorf("not yet; the checker says: %w", s.check.Pending())
	})
}

func (s *stage) handled() int { return s.check.Check(checker.Rules{}).Handled }

func (s *stage) verify(rules checker.Rules) checker.Report {
	s.Helper()
	s.until("every message", func() bool { return s.check.Pending() == nil })
	return s.check.Verify(s.T, rules)
}
