// Command service is one process of the side-by-side test. This file is built
// against both the release and the checkout, so it may use only released API.
//
// It writes orders to an outbox and an event table, relays the one, follows the
// other with a publisher and a projection, and handles all three topics through
// the inbox. Each effect is a row that names the processes which took part. It
// answers each command on standard input with one line.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/pgxinbox"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/outbox/feed/pgxfeed"
	"github.com/lanebus/lanebus/outbox/pgxoutbox"
	"github.com/lanebus/lanebus/transports"
	_ "github.com/lanebus/lanebus/transports/all"
)

const (
	keys         = 32
	subscription = "books"
	headerSender = "sender"
)

type order = checker.Message

type service struct {
	name  string // of this process
	pool  *pgxpool.Pool
	bus   *bus.Bus
	box   *pgxoutbox.Outbox
	inbox *pgxinbox.Inbox
	quiet atomic.Bool

	orders, ledger, refunds bus.Topic[order]
	publisher, projection   *feed.Feed[pgx.Tx]
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	s := &service{name: os.Getenv("PROCESS")}
	s.pool = must(pgxpool.New(ctx, os.Getenv("DATABASE_URL")))
	defer s.pool.Close()
	s.bus = must(bus.Open(ctx, os.Getenv("BUS_URL"), nil))
	s.box = must(pgxoutbox.New(ctx, s.pool, nil))
	s.inbox = must(pgxinbox.New(ctx, s.pool, nil))
	s.orders = s.subscribe(ctx, "orders", nil)
	s.ledger = s.subscribe(ctx, "ledger", func(order) string { return "shop.OrderPlaced" })
	s.refunds = s.subscribe(ctx, "refunds", nil)
	s.follow(ctx)

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return s.bus.Run(running) })
	group.Go(func() error { return s.box.Relay(running, bus.PublisherFunc(s.send)) })
	group.Go(func() error { return s.publisher.Run(running) })
	group.Go(func() error { return s.projection.Run(running) })
	group.Go(func() error { return s.write(running) })
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			fmt.Println(must(s.obey(running, lines.Text())))
		}
		stop()
	}()
	check(errors.Join(group.Wait(), s.bus.Close()))
}

func (s *service) subscribe(ctx context.Context, stream string, eventType func(order) string) bus.Topic[order] {
	topic := bus.Topic[order]{Name: os.Getenv("PREFIX") + "." + stream, Key: func(o order) string { return o.Key }, Type: eventType, Partitions: 4}
	history := checker.ToFile(must(os.Create(filepath.Join(os.Getenv("HISTORY"), stream+"."+s.name))))
	handle := func(ctx context.Context, tx pgx.Tx, m handler.Message[order]) (err error) {
		finish := history.Handling(s.name, m.Data)
		defer func() { finish(err) }()
		var blocked bool
		if err := tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM blocked WHERE key = $1)", m.Key).Scan(&blocked); err != nil {
			return err
		}
		if blocked {
			return handler.Permanent(errors.New("the key is blocked"))
		}
		return s.apply(ctx, tx, stream, m.Data, m.Headers[headerSender])
	}
	skipped := func(ctx context.Context, m handler.Meta) {
		_, err := s.pool.Exec(context.WithoutCancel(ctx), "INSERT INTO repeats VALUES ($1, $2, $3)", stream, m.ID, s.name)
		check(err)
	}
	check(topic.Subscribe(ctx, s.bus, subscription, idempotency.Transactional(s.inbox, handle, &idempotency.Options{OnDuplicate: skipped}), nil))
	return topic
}

func (s *service) apply(ctx context.Context, tx pgx.Tx, stream string, o order, sender string) error {
	_, err := tx.Exec(ctx, "INSERT INTO effects (stream, key, seq, sender, handler) VALUES ($1, $2, $3, $4, $5)", stream, o.Key, o.Seq, sender, s.name)
	return err
}

func (s *service) follow(ctx context.Context) {
	store := must(pgxfeed.New(ctx, s.pool, nil))
	events := must(feed.FromTable(ctx, store, feed.Table[order]{
		Name: "events", Position: "id", Columns: []string{"key", "seq"},
		Scan: func(row feed.Row) (e feed.Event[order], err error) {
			err = row.Scan(&e.Data.Key, &e.Data.Seq)
			e.Key = e.Data.Key
			return e, err
		},
	}))
	s.publisher = must(feed.NewPublisher(store, "ledger", events, bus.PublisherFunc(s.send), func(ctx context.Context, out bus.Publisher, e feed.Event[order]) error {
		return s.ledger.Publish(ctx, out, e.Data)
	}, &feed.Options{Source: "/shop"}))
	s.projection = must(feed.NewProjection(store, "totals", events, func(ctx context.Context, tx pgx.Tx, e feed.Event[order]) error {
		return s.apply(ctx, tx, "totals", e.Data, "")
	}, &feed.Options{Segments: 4}))
}

// send publishes messages with a header that names this process.
func (s *service) send(ctx context.Context, msgs ...transports.Message) error {
	msgs = slices.Clone(msgs)
	for i := range msgs {
		headers := map[string]string{headerSender: s.name}
		maps.Copy(headers, msgs[i].Headers)
		msgs[i].Headers = headers
	}
	return s.bus.Publish(ctx, msgs...)
}

// write numbers each key's orders under a row lock, so all processes share the keys.
func (s *service) write(ctx context.Context) error {
	for n := 0; ctx.Err() == nil && !s.quiet.Load(); n++ {
		err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			o := order{Key: "customer-" + strconv.Itoa(n%keys)}
			err := tx.QueryRow(ctx, `WITH next AS (INSERT INTO counters VALUES ($1, 1) ON CONFLICT (key) DO UPDATE SET seq = counters.seq + 1 RETURNING seq)
				INSERT INTO events (key, seq, writer) SELECT $1, seq, $2 FROM next RETURNING seq`, o.Key, s.name).Scan(&o.Seq)
			if err != nil {
				return err
			}
			return s.place(ctx, tx, o)
		})
		if err != nil && ctx.Err() == nil {
			return err
		}
		time.Sleep(40 * time.Millisecond)
	}
	return nil
}

func (s *service) place(ctx context.Context, tx pgx.Tx, o order) error {
	return s.orders.PublishMessages(ctx, s.box.Tx(tx), handler.Message[order]{Meta: handler.Meta{ID: o.String()}, Data: o})
}

// obey runs a command and returns the number of messages that it concerned.
func (s *service) obey(ctx context.Context, line string) (n int, err error) {
	refunds := admin.Subscription{Topic: s.refunds.Name, Name: subscription}
	switch command, argument, _ := strings.Cut(line, " "); command {
	case "ready":
		return 0, nil
	case "quiet":
		s.quiet.Store(true)
		return 0, nil
	case "refund":
		return 1, s.refunds.Publish(ctx, bus.PublisherFunc(s.send), order{Key: argument, Seq: 1})
	case "dead":
		for letter, err := range admin.DeadLetters(ctx, s.bus, refunds, nil) {
			if err != nil {
				return n, err
			}
			if letter.Error != "the key is blocked" || letter.Attempts != 1 || letter.DeadAt.IsZero() || letter.Key == "" {
				return n, fmt.Errorf("a dead letter reads as %+v", letter)
			}
			n++
		}
		return n, nil
	case "redrive":
		return admin.Redrive(ctx, s.bus, refunds, nil)
	case "repeat":
		return s.repeat(ctx)
	}
	return 0, fmt.Errorf("unknown command %q", line)
}

// repeat sends every order again, through both the outbox and the feed.
func (s *service) repeat(ctx context.Context) (n int, err error) {
	err = s.publisher.Reset(ctx, 0, func(ctx context.Context, tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, "SELECT '', key, seq FROM events ORDER BY id")
		orders, err := pgx.CollectRows(rows, pgx.RowToStructByPos[order])
		for n = 0; n < len(orders) && err == nil; n++ {
			err = s.place(ctx, tx, orders[n])
		}
		return err
	})
	return n, err
}
