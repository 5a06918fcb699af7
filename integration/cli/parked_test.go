package cli_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/store/sqlstore"
)

// bank is a site with a database, whose members keep what they handle by key.
type bank struct {
	site
	database string
	db       *sql.DB

	mu      sync.Mutex
	sent    map[string][]string
	handled map[string][]string // first deliveries
}

func newBank(s site) *bank {
	k := &bank{site: s, database: testenv.Postgres(s.t), sent: map[string][]string{}, handled: map[string][]string{}}
	k.env = append(slices.Clone(k.env), "DATABASE_URL="+k.database)
	var err error
	k.db, err = sql.Open("pgx", k.database)
	must(s.t, err)
	s.t.Cleanup(func() { _ = k.db.Close() })
	k.declare("billing")
	return k
}

func (k *bank) bill(judge func(message) error) handler.Func[[]byte] {
	return func(_ context.Context, m message) error {
		if err := judge(m); err != nil {
			return err
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		if !slices.Contains(k.handled[m.Key], m.ID) {
			k.handled[m.Key] = append(k.handled[m.Key], m.ID)
		}
		return nil
	}
}

func (k *bank) run(b *bus.Bus) *bus.Bus {
	var running sync.WaitGroup
	running.Go(func() {
		if err := b.Run(k.t.Context()); err != nil && !errors.Is(err, bus.ErrClosed) {
			k.t.Error(err)
		}
	})
	k.t.Cleanup(running.Wait)
	return b
}

// start runs a member as the manual has it.
func (k *bank) start(judge func(message) error) *bus.Bus {
	ctx, sqlDB, b, orders, bill := k.t.Context(), k.db, k.openBus(), bus.Topic[[]byte]{Name: k.topic}, k.bill(judge)
	db, err := sqlstore.New(ctx, sqlDB, nil)
	must(k.t, err)
	err = orders.Subscribe(ctx, b, "billing", bill, &bus.SubscribeOptions{Parking: db})
	must(k.t, err)
	return k.run(b)
}

func (k *bank) send(b *bus.Bus, key string, ids ...string) {
	k.t.Helper()
	var msgs []message
	for _, id := range ids {
		msgs = append(msgs, message{Meta: handler.Meta{ID: id, Key: key, Headers: map[string]string{"shop": "north"}}, Data: []byte("body of " + id)})
	}
	must(k.t, bus.Topic[[]byte]{Name: k.topic}.PublishMessages(k.t.Context(), b, msgs...))
	k.sent[key] = append(k.sent[key], ids...)
}

func (k *bank) awaitHandled(key string, want ...string) {
	k.t.Helper()
	testenv.Eventually(k.t, "the messages of "+key, func() error {
		k.mu.Lock()
		defer k.mu.Unlock()
		if got := k.handled[key]; len(got) < len(want) {
			return fmt.Errorf("%d of %d were handled", len(got), len(want))
		}
		equal(k.t, k.handled[key], want)
		return nil
	})
}

// awaitParked waits for a list of key/reason/messages.
func (k *bank) awaitParked(want ...string) {
	k.t.Helper()
	testenv.Eventually(k.t, "the parked keys", func() error {
		var got []string
		for _, p := range objects[struct {
			Key, Reason string
			Messages    int
		}](k.shell, "parked", "list", k.topic, "billing") {
			got = append(got, fmt.Sprint(p.Key, "/", p.Reason, "/", p.Messages))
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("%q are parked, want %q", got, want)
		}
		return nil
	})
}

// checkingNames runs a command that finds nothing parked, and so asks the broker about the names.
// It waits for that only briefly, so it is run until the broker has answered in time.
func (k *bank) checkingNames(code int, args ...string) (note string) {
	k.t.Helper()
	testenv.Eventually(k.t, "the broker to answer", func() error {
		var stdout, stderr strings.Builder
		command := k.lanebus(args...)
		command.Stdout, command.Stderr = &stdout, &stderr
		err := command.Run()
		if note = stderr.String(); strings.Contains(note, "the broker could not be asked") {
			return errors.New(note)
		}
		if command.ProcessState.ExitCode() != code || stdout.Len() > 0 {
			k.t.Fatalf("%v: %v, want exit code %d and no data\n%s%s", args, err, code, &stdout, note)
		}
		return nil
	})
	return note
}

// counting repeats a command until it has counted the parked messages, since lag and rewind
// wait for the database only briefly. undo, if any, runs between the tries.
func (s shell) counting(undo []string, args ...string) (stdout, stderr string) {
	s.t.Helper()
	testenv.Eventually(s.t, "the database to answer", func() error {
		if stdout, stderr = s.expect(0, s.lanebus(args...)); !strings.Contains(stderr, "Parked messages are not counted") {
			return nil
		}
		if undo != nil {
			s.ok(undo...)
		}
		return errors.New(stderr)
	})
	return stdout, stderr
}

func matches(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("no %s in:\n%s", pattern, text)
	}
}

func TestTheManualFreesAStuckCustomer(t *testing.T) {
	page, err := os.ReadFile("../../docs/parking.md")
	must(t, err)
	eachSite(t, func(t *testing.T, s site) {
		k, commands := newBank(s), regexp.MustCompile(`(?m)^lanebus (.*)$`).FindAllStringSubmatch(string(page), -1)
		next := func(verb string) (stdout, stderr string) {
			t.Helper()
			line := commands[0][1]
			if commands = commands[1:]; !strings.HasPrefix(line, verb) {
				t.Fatalf("the page has %q, want %q", line, verb)
			}
			return k.with("y\n").counting(nil, strings.Fields(strings.Replace(line, "orders", k.topic, 1))...)
		}
		var mended atomic.Bool
		b := k.start(func(m message) error {
			if m.ID == "order-1041" && !mended.Load() || m.ID == "order-1042" || m.ID == "order-1045" {
				// So only a command can bring the next try.
				return handler.RetryAfter(time.Hour, errors.New("unknown currency"))
			}
			return nil
		})
		k.send(b, "customer-7", "order-1041", "order-1042", "order-1043")
		k.send(b, "customer-8", "order-2001")
		k.awaitHandled("customer-8", "order-2001")
		k.awaitParked("customer-7/failing/3")
		k.awaitWaiting("billing", 3)

		out, _ := next("lag")
		matches(t, out, `parked +3 +\d.*\ntotal +3`)
		out, _ = next("parked list")
		matches(t, out, `KEY +WHY +MESSAGES +OLDEST +ATTEMPTS +ERROR\ncustomer-7 +failing +3 +\S+ +\d+ +unknown currency\n$`)
		out, _ = next("parked show")
		matches(t, out, `(?s)unknown currency.*shop: north.*body of order-1041.*body of order-1042.*body of order-1043`)

		mended.Store(true)
		next("parked retry")
		k.awaitHandled("customer-7", "order-1041")
		k.awaitParked("customer-7/failing/2")

		_, question := next("parked skip")
		matches(t, question, `body of order-1042`)
		k.awaitHandled("customer-7", "order-1041", "order-1043")
		matches(t, k.ok("dead", "show", k.topic, "billing"), `(?s)^ID +order-1042\nKey +customer-7.*unknown currency.*shop: north.*body of order-1042\n$`)

		k.send(b, "customer-7", "order-1045", "order-1046")
		k.awaitParked("customer-7/failing/2")
		k.fails("nothing was skipped", "parked", "skip", k.topic, "billing", "--key", "customer-7", "--id", "order-1042", "--yes")
		matches(t, k.checkingNames(1, "parked", "list", k.topic, "biling"), "no subscription")
		matches(t, k.checkingNames(1, "parked", "retry", k.topic+"s", "billing", "--key", "customer-7"), "no subscription")
		out, _ = next("parked erase")
		equal(t, out, "2 messages erased.\n")

		equal(t, k.checkingNames(0, "parked", "list", k.topic, "billing"), "No parked keys.\n")
		k.send(b, "customer-7", "order-1047")
		k.awaitHandled("customer-7", "order-1041", "order-1043", "order-1047")
		k.awaitWaiting("billing", 0)
		equal(t, len(commands), 0)

		// The skipped message can still be run.
		must(t, b.Close())
		k.start(func(message) error { return nil })
		k.ok("dead", "redrive", k.topic, "billing", "--yes")
		k.awaitHandled("customer-7", "order-1041", "order-1043", "order-1047", "order-1042")
	})
}

func TestParkedMessagesRunFirstAfterARewindOrAChangeOfBroker(t *testing.T) {
	k := newBank(kafkaSite(t))
	b := k.start(func(m message) error {
		if m.ID == "2" {
			return handler.RetryAfter(time.Hour, errors.New("declined"))
		}
		return nil
	})
	k.send(b, "ann", "1", "2", "3")
	k.awaitParked("ann/failing/2")
	must(t, b.Close())
	var whole lag
	out, _ := k.counting(nil, "lag", k.topic, "--json")
	must(t, json.Unmarshal([]byte(out), &whole))
	equal(t, whole.Waiting, 2)
	undo := []string{"rewind", k.topic, "billing", "--to", "latest", "--yes"}
	out, warning := k.counting(undo, "rewind", k.topic, "billing", "--to", "earliest", "--yes", "--json")
	matches(t, out, `"replayed":3,.*"parked":2`)
	matches(t, warning, `2 messages parked under 1 key.*run first`)
	clear(k.handled)
	b = k.start(func(message) error { return nil })
	k.awaitHandled("ann", "2", "3", "1")
	k.awaitWaiting("billing", 0)
	must(t, b.Close())

	b = k.start(func(message) error { return handler.RetryAfter(time.Hour, errors.New("declined")) })
	k.send(b, "bob", "4", "5")
	k.awaitParked("bob/failing/2")
	must(t, b.Close())
	k.URL = testenv.RabbitMQ(t)
	gate := make(chan struct{})
	b = k.start(func(message) error { <-gate; return nil })
	k.send(b, "bob", "6")
	close(gate)
	k.awaitHandled("bob", "4", "5", "6")
}

func TestTwoDeploysTurnParkingOnAndOffInOrder(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		k, publisher := newBank(s), s.openBus()
		store, err := sqlstore.New(t.Context(), k.db, nil)
		must(t, err)
		var declining atomic.Bool
		bill := k.bill(func(m message) error {
			if time.Sleep(time.Millisecond); m.Key == "failing" && declining.Load() {
				return handler.RetryAfter(time.Hour, errors.New("declined"))
			}
			return nil
		})
		keys := []string{"failing", "busy-1", "busy-2", "busy-3"}
		traffic := func() {
			for _, key := range keys {
				ids := make([]string, 60)
				for i := range ids {
					ids[i] = fmt.Sprint(key, "-", len(k.sent[key])+i)
				}
				k.send(publisher, key, ids...)
			}
		}
		await := func(keys ...string) {
			for _, key := range keys {
				k.awaitHandled(key, k.sent[key]...)
			}
		}
		var current *bus.Bus
		deploy := func(opts bus.SubscribeOptions) {
			b, err := bus.Open(t.Context(), k.URL, &bus.Options{Logger: slog.New(slog.DiscardHandler)})
			must(t, err)
			t.Cleanup(func() { _ = b.Close() })
			opts.Window = 16
			must(t, bus.Topic[[]byte]{Name: k.topic}.Subscribe(t.Context(), b, "billing", bill, &opts))
			traffic()
			old := current
			if current = k.run(b); old != nil {
				testenv.Eventually(t, "both members", func() error {
					if n := k.lag("billing").Members; n != 2 {
						return fmt.Errorf("%d run", n)
					}
					return nil
				})
				traffic()
				await(keys[1:]...)
				traffic()
				must(t, old.Close())
			}
		}
		noKeys := bus.SubscribeOptions{Parking: store, ParkingLimits: bus.ParkingLimits{Keys: bus.NoKeys}}

		deploy(bus.SubscribeOptions{})
		deploy(noKeys)
		await(keys...)
		equal(t, current.Stats()[0].Parking.Moved, 0)

		deploy(bus.SubscribeOptions{Parking: store})
		await(keys...)
		k.awaitParked()
		declining.Store(true)
		traffic()
		await(keys[1:]...)
		k.awaitParked("failing/failing/60")

		deploy(noKeys)
		k.awaitParked("failing/failing/240")
		declining.Store(false)
		k.ok("parked", "retry", k.topic, "billing")
		k.awaitParked()
		deploy(bus.SubscribeOptions{})
		await(keys...)
		equal(t, k.ok("dead", "list", k.topic, "billing"), "")
	})
}
