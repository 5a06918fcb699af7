package bus_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// steps carries texts such as "a1", keyed by their first letter.
var steps = bus.Topic[string]{Name: "steps", Key: func(s string) string { return s[:1] }, Partitions: 1}

// scene is a running bus in a bubble of fake time.
type scene struct {
	*testing.T
	bus       *bus.Bus
	transport *flakyTransport
	stop      func()

	mu     sync.Mutex
	events []string
	log    bytes.Buffer
}

// flakyTransport can be told to refuse dead letters.
type flakyTransport struct {
	*memory.Transport
	mu         sync.Mutex
	deadRefuse error
}

func (f *flakyTransport) refuseDeadLetters(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.deadRefuse = err
}

func (f *flakyTransport) DeadLetter(ctx context.Context, sub transports.Subscription, m transports.Message) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.deadRefuse != nil {
		return f.deadRefuse
	}
	return f.Transport.DeadLetter(ctx, sub, m)
}

func play(t *testing.T, opts bus.Options, script func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{T: t, transport: &flakyTransport{Transport: memory.New(nil)}}
		opts.Logger = slog.New(slog.NewTextHandler(s, nil))
		var err error
		s.bus, err = bus.New(s.transport, &opts)
		s.must(err)
		defer s.bus.Close()
		s.start()
		defer func() { s.stop() }()
		script(s)
	})
}

func (s *scene) start() {
	ctx, cancel := context.WithCancel(s.Context())
	done := make(chan error, 1)
	go func() { done <- s.bus.Run(ctx) }()
	synctest.Wait()
	s.stop = sync.OnceFunc(func() {
		cancel()
		s.must(<-done)
	})
}

func (s *scene) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *scene) logged(text string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Count(s.log.String(), text)
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) note(event string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, event)
}

// handle subscribes h, noting each message as it starts.
func (s *scene) handle(opts bus.SubscribeOptions, h handler.Func[string]) {
	s.Helper()
	s.must(steps.Subscribe(s.Context(), s.bus, "sub", func(ctx context.Context, m handler.Message[string]) error {
		s.note(m.Data)
		return h(ctx, m)
	}, &opts))
	synctest.Wait() // a member's start tries the failing keys, and must not find the test's
}

func (s *scene) send(texts string) {
	s.Helper()
	s.must(steps.Publish(s.Context(), s.bus, strings.Fields(texts)...))
	synctest.Wait()
}

func (s *scene) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// want checks the events since the last call.
func (s *scene) want(events string) {
	s.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := strings.Join(s.events, " "); got != events {
		s.Fatalf("got %q, want %q", got, events)
	}
	s.events = nil
}

func (s *scene) stats() bus.Stats { return s.bus.Stats()[0] }

func (s *scene) wantHealth(text string) {
	s.Helper()
	err := s.bus.Health(s.Context())
	if (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		s.Fatalf("Health is %v, want %q", err, text)
	}
}

// wantDead checks the dead letters, each as body/attempts/error.
func (s *scene) wantDead(want ...string) {
	s.Helper()
	var got []string
	s.must(s.transport.WalkDeadLetters(s.Context(), transports.Subscription{Topic: steps.Name, Name: "sub"},
		func(m transports.Message) (transports.DeadLetterAction, error) {
			got = append(got, strings.Trim(string(m.Body), `"`)+"/"+m.Headers[transports.HeaderDeadAttempts]+"/"+m.Headers[transports.HeaderDeadError])
			return transports.Keep, nil
		}))
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		s.Fatalf("the dead letters are %q, want %q", got, want)
	}
}

var quiet = slog.New(slog.DiscardHandler)

func runUntilIdle(ctx context.Context, b *bus.Bus, transport *memory.Transport) {
	ctx, stop := context.WithCancel(ctx)
	go func() {
		_ = transport.Idle(ctx) // it fails only once ctx has ended anyway
		stop()
	}()
	_ = b.Run(ctx) // the caller checks what was handled
}
