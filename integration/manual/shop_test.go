package manual_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/pgxinbox"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/pgxoutbox"
	_ "github.com/lanebus/lanebus/transports/all"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shop places orders through an outbox and charges for them through an inbox.
// At the end of the test, each order must have been charged once, in its key's order.
type shop struct {
	t      *testing.T
	topic  bus.Topic[checker.Message]
	pool   *pgxpool.Pool
	box    *pgxoutbox.Outbox
	ledger *checker.Checker
	rounds int
}

func newShop(t *testing.T) *shop {
	pool, err := pgxpool.New(t.Context(), testenv.Postgres(t)+"&pool_max_conns=8")
	must(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), "CREATE TABLE charges (id serial, key text, seq int)")
	must(t, err)
	box, err := pgxoutbox.New(t.Context(), pool, nil)
	must(t, err)
	topic := bus.Topic[checker.Message]{Name: testenv.Name(t), Key: func(m checker.Message) string { return m.Key }}
	return &shop{t: t, topic: topic, pool: pool, box: box, ledger: checker.New()}
}

// order places one order for each of ten customers.
func (s *shop) order() {
	s.t.Helper()
	s.rounds++
	orders := make([]checker.Message, 10)
	for i := range orders {
		orders[i] = checker.Message{Key: "customer-" + strconv.Itoa(i), Seq: s.rounds}
	}
	must(s.t, pgx.BeginFunc(s.t.Context(), s.pool, func(tx pgx.Tx) error { return s.topic.Publish(s.t.Context(), s.box.Tx(tx), orders...) }))
	s.ledger.Sent(orders...)
}

func (s *shop) awaitSent() {
	s.t.Helper()
	testenv.Eventually(s.t, "an empty outbox", func() error {
		status, err := s.box.Status(s.t.Context())
		if err == nil && status.Pending > 0 {
			return fmt.Errorf("%d are pending", status.Pending)
		}
		return err
	})
}

// process is a running bus or relay.
type process struct {
	*bus.Bus
	stop func()
}

func (s *shop) open(url string) *bus.Bus {
	s.t.Helper()
	b, err := bus.Open(s.t.Context(), url, &bus.Options{Logger: slog.New(slog.NewTextHandler(s.t.Output(), nil))})
	must(s.t, err)
	s.t.Cleanup(func() { b.Close() })
	return b
}

func (s *shop) run(b *bus.Bus, work func(context.Context) error) process {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := work(ctx); err != nil {
			s.t.Error(err)
		}
	})
	p := process{b, func() { cancel(); running.Wait(); b.Close() }}
	s.t.Cleanup(p.stop)
	return p
}

func (s *shop) relay(url string) process {
	b := s.open(url)
	return s.run(b, func(ctx context.Context) error { return s.box.Relay(ctx, b) })
}

// billing is one version of the service that charges.
type billing struct {
	url, name  string
	partitions int
	options    bus.SubscribeOptions
	inbox      *idempotency.Options
	declining  *atomic.Bool // while set, it dead-letters the first customer's orders
}

func (s *shop) start(v billing) process {
	s.t.Helper()
	inbox, err := pgxinbox.New(s.t.Context(), s.pool, nil)
	must(s.t, err)
	charge := idempotency.Transactional(inbox, func(ctx context.Context, tx pgx.Tx, m handler.Message[checker.Message]) error {
		if v.declining != nil && v.declining.Load() && m.Data.Key == "customer-0" {
			return handler.Permanent(errors.New("declined"))
		}
		s.ledger.Handled(v.name, m.Data)
		_, err := tx.Exec(ctx, "INSERT INTO charges (key, seq) VALUES ($1, $2)", m.Data.Key, m.Data.Seq)
		return err
	}, v.inbox)
	b, topic := s.open(v.url), s.topic
	topic.Partitions, v.options.ListenerCount = v.partitions, 2
	must(s.t, topic.Subscribe(s.t.Context(), b, v.name, charge, &v.options))
	return s.run(b, b.Run)
}

// awaitCharged waits until there are as many charges as orders, less those that are held back.
func (s *shop) awaitCharged(less int) {
	s.t.Helper()
	testenv.Eventually(s.t, "the charges", func() error {
		var n int
		must(s.t, s.pool.QueryRow(s.t.Context(), "SELECT count(DISTINCT (key, seq)) FROM charges").Scan(&n))
		if want := 10*s.rounds - less; n != want {
			return fmt.Errorf("%d of %d", n, want)
		}
		return nil
	})
}

func (s *shop) verify() {
	s.t.Helper()
	s.awaitCharged(0)
	rows, _ := s.pool.Query(s.t.Context(), "SELECT key, seq FROM charges ORDER BY id")
	charges, err := pgx.CollectRows(rows, pgx.RowToStructByNameLax[checker.Message])
	must(s.t, err)
	s.ledger.Applied(charges...)
	s.ledger.Verify(s.t, checker.Rules{Effects: true})
}

// lanebus runs the operator's command.
func (s *shop) lanebus(env []string, url string, args ...string) string {
	s.t.Helper()
	command := exec.CommandContext(s.t.Context(), testenv.Build(s.t, "./cmd/lanebus"), append(args, "--url", url)...)
	command.Env = append(os.Environ(), env...)
	out, err := servers.Output(command)
	must(s.t, err)
	return out
}
