// Package cli_test runs the built lanebus command, and the posts example, on
// real servers.
package cli_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	_ "github.com/lanebus/lanebus/transports/all"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// shell runs programs with variables of its own, and none that they would read
// from the test's environment.
type shell struct {
	t     *testing.T
	env   []string
	stdin string
}

func (s shell) with(stdin string) shell {
	s.stdin = stdin
	return s
}

func (s shell) command(pkg string, args ...string) *exec.Cmd {
	binary := testenv.Build(s.t, pkg)
	ctx, cancel := context.WithTimeout(s.t.Context(), 3*time.Minute)
	s.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, binary, args...)
	command.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "BUS_") || strings.HasPrefix(pair, "DATABASE_URL=")
	}), s.env...)
	command.Stdin = strings.NewReader(s.stdin)
	return command
}

func (s shell) lanebus(args ...string) *exec.Cmd { return s.command("./cmd/lanebus", args...) }

func (s shell) expect(code int, command *exec.Cmd) (stdout, stderr string) {
	s.t.Helper()
	var out, errOut strings.Builder
	command.Stdout, command.Stderr = &out, &errOut
	if err := command.Run(); command.ProcessState.ExitCode() != code {
		s.t.Fatalf("%v: %v, want exit code %d\n%s%s", command.Args[1:], err, code, &out, &errOut)
	}
	return out.String(), errOut.String()
}

// ok returns the standard output of a command that succeeds.
func (s shell) ok(args ...string) string {
	s.t.Helper()
	stdout, _ := s.expect(0, s.lanebus(args...))
	return stdout
}

// fails returns the standard error of a command that fails with cause and prints no data.
func (s shell) fails(cause string, args ...string) string {
	s.t.Helper()
	stdout, stderr := s.expect(1, s.lanebus(args...))
	if stdout != "" || !strings.Contains(stderr, cause) {
		s.t.Errorf("%v printed %q and %q, want no data and %q", args, stdout, stderr, cause)
	}
	return stderr
}

// objects runs a command with --json, and reads one object from each line.
func objects[T any](s shell, args ...string) (all []T) {
	s.t.Helper()
	for line := range strings.Lines(s.ok(append(args, "--json")...)) {
		var one T
		must(s.t, json.Unmarshal([]byte(line), &one))
		all = append(all, one)
	}
	return all
}

// site is a new topic on a real broker, and a shell that points at it.
type site struct {
	shell
	testenv.Broker
	topic string
}

func eachSite(t *testing.T, test func(*testing.T, site)) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, b testenv.Broker) {
		test(t, newSite(t, b))
	})
}

func newSite(t *testing.T, b testenv.Broker) site {
	return site{shell{t: t, env: []string{"BUS_URL=" + b.URL}}, b, testenv.Name(t)}
}

func (s site) declare(subscriptions ...string) {
	s.t.Helper()
	s.ok(append([]string{"declare", s.topic, "--partitions", "2"}, subscriptions...)...)
}

type lag struct {
	Waiting int
	Age     *float64 `json:"oldest_age_seconds"`
	Members int
	Partial bool
	Groups  []struct{ Subscription string }
}

func (s site) lag(subscription ...string) lag {
	s.t.Helper()
	all := objects[lag](s.shell, append([]string{"lag", s.topic}, subscription...)...)
	equal(s.t, len(all), 1)
	return all[0]
}

func (s site) awaitWaiting(subscription string, n int) {
	s.t.Helper()
	testenv.Eventually(s.t, "the lag of "+subscription, func() error {
		if got := s.lag(subscription).Waiting; got != n {
			return fmt.Errorf("%d wait, want %d", got, n)
		}
		return nil
	})
}

func (s site) openBus() *bus.Bus {
	s.t.Helper()
	b, err := bus.Open(s.t.Context(), s.URL, &bus.Options{Logger: slog.New(slog.DiscardHandler)})
	must(s.t, err)
	s.t.Cleanup(func() { _ = b.Close() })
	return b
}

type message = handler.Message[[]byte]

// member is a running subscriber that keeps what it handles.
type member struct {
	*bus.Bus
	t       *testing.T
	mu      sync.Mutex
	handled []message
}

// join starts a member. A nil judge accepts every message.
func (s site) join(subscription string, judge func(message) error) *member {
	s.t.Helper()
	m := &member{Bus: s.openBus(), t: s.t}
	must(s.t, bus.Topic[[]byte]{Name: s.topic}.Subscribe(s.t.Context(), m.Bus, subscription, func(_ context.Context, got message) error {
		if judge != nil {
			if err := judge(got); err != nil {
				return err
			}
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.handled = append(m.handled, got)
		return nil
	}, nil))
	var running sync.WaitGroup
	running.Go(func() {
		if err := m.Run(s.t.Context()); err != nil && !errors.Is(err, bus.ErrClosed) {
			s.t.Error(err)
		}
	})
	s.t.Cleanup(running.Wait)
	return m
}

// await returns all that was handled, once it holds n different messages.
func (m *member) await(n int) (handled []message) {
	m.t.Helper()
	testenv.Eventually(m.t, "messages", func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		handled = slices.Clone(m.handled)
		ids := map[string]bool{}
		for _, got := range handled {
			ids[got.ID] = true
		}
		if len(ids) < n {
			return fmt.Errorf("%d of %d were handled", len(ids), n)
		}
		return nil
	})
	return handled
}

// orders returns n lines, numbered from 0, over seven customers.
func orders(n int) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintf(&lines, "{\"n\":%d, \"customer\":\"c-%d\",\"big\":12345678901234567890.10}\r\n", i, i%7)
	}
	return lines.String()
}

func (s site) publish(n int, flags ...string) {
	s.t.Helper()
	s.with(orders(n)).ok(append([]string{"publish", s.topic, "--key-field", "customer"}, flags...)...)
}
