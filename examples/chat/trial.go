package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/examples/internal/demo"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/sqlinbox"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
)

const (
	partitions = 8
	members    = 2

	linesPerTransaction = 10
	maxHandlerDelay     = 8 * time.Millisecond
	failOneIn           = 25
	repeatOneIn         = 25

	// headerSend tells a line's repeat from its first send, for the count alone.
	headerSend = "send"
)

var errFlaky = errors.New("a passing failure")

// trial is one run, with a topic and tables of its own.
type trial struct {
	topic      bus.Topic[line]
	db         *demo.Database
	box        *sqloutbox.Outbox
	inbox      *sqlinbox.Inbox
	transcript string // the table that handlers write
	meter      *meter
}

func runTrial(ctx context.Context, name string, key func(line) string, db *demo.Database, lines []line, progress io.Writer) (_ figures, err error) {
	id := demo.RunID()
	prefix := "chat_" + id + "_"
	defer func() { err = errors.Join(err, db.DropTables(ctx, prefix)) }()
	t := &trial{
		topic: bus.Topic[line]{Name: "chat-" + name + "-" + id, Key: key, Partitions: partitions},
		db:    db, transcript: prefix + "transcript", meter: newMeter(),
	}
	if t.box, err = sqloutbox.New(ctx, db.DB, &sqloutbox.Options{Table: prefix + "outbox"}); err != nil {
		return figures{}, err
	}
	if t.inbox, err = sqlinbox.New(ctx, db.DB, &sqlinbox.Options{Table: prefix + "inbox"}); err != nil {
		return figures{}, err
	}
	if _, err := db.ExecContext(ctx, fmt.Sprintf("CREATE TABLE %s (position %s, line integer NOT NULL)", t.transcript, db.SerialKey())); err != nil {
		return figures{}, err
	}

	fmt.Fprintf(progress, "%s: starting %d members\n", name, members)
	err = t.withMembers(ctx, func(ctx context.Context) error {
		sent := make(chan struct{})
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			defer close(sent)
			return t.send(ctx, lines)
		})
		group.Go(func() error { return t.meter.watch(ctx, sent, name, progress) })
		return group.Wait()
	})
	if err != nil {
		return figures{}, err
	}
	applied, err := t.readTranscript(ctx)
	return t.meter.complete(count(lines, applied)), err
}

// withMembers calls work while the members and their relays run.
func (t *trial) withMembers(ctx context.Context, work func(context.Context) error) error {
	var buses []*bus.Bus
	for range members {
		b, err := bus.Open(ctx, demo.BusURL(), nil)
		if err != nil {
			return err
		}
		defer b.Close()
		if err := t.topic.Subscribe(ctx, b, "transcript", t.handler(), &bus.SubscribeOptions{Retry: bus.Retry{Delay: 20 * time.Millisecond}}); err != nil {
			return err
		}
		buses = append(buses, b)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	for _, b := range buses {
		group.Go(func() error { return b.Run(ctx) })
		group.Go(func() error { return t.box.Relay(ctx, b) })
	}
	group.Go(func() error {
		defer stop()
		return work(ctx)
	})
	return group.Wait()
}

// handler appends a line to the transcript, in the transaction that marks it as done.
func (t *trial) handler() handler.Func[line] {
	write := idempotency.Transactional(t.inbox, func(ctx context.Context, tx *sql.Tx, m handler.Message[line]) error {
		if _, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s (line) VALUES ($1)", t.transcript), m.Data.N); err != nil {
			return err
		}
		if m.Attempt == 1 && oneIn(failOneIn) {
			t.meter.failed()
			return errFlaky
		}
		return nil
	}, nil)
	return func(ctx context.Context, m handler.Message[line]) error {
		time.Sleep(rand.N(maxHandlerDelay)) //nolint:gosec // stands for work
		if err := write(ctx, m); err != nil {
			return err
		}
		t.meter.finished(m.Headers[headerSend], time.Since(m.Time))
		return nil
	}
}

func oneIn(n int) bool { return rand.IntN(n) == 0 } //nolint:gosec // any will do

// send writes the lines to the outbox. Some go twice with one ID, as when a client retries.
func (t *trial) send(ctx context.Context, lines []line) error {
	sends := 0
	for chunk := range slices.Chunk(lines, linesPerTransaction) {
		var msgs []handler.Message[line]
		for _, l := range chunk {
			for again := true; again; again = oneIn(repeatOneIn) {
				sends++
				meta := handler.Meta{ID: "line-" + strconv.Itoa(l.N), Headers: map[string]string{headerSend: strconv.Itoa(sends)}}
				msgs = append(msgs, handler.Message[line]{Meta: meta, Data: l})
			}
		}
		if err := t.commit(ctx, msgs); err != nil {
			return err
		}
		t.meter.sent(len(msgs))
	}
	return nil
}

func (t *trial) commit(ctx context.Context, msgs []handler.Message[line]) error {
	tx, err := t.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit
	if err := t.topic.PublishMessages(ctx, t.box.Tx(tx), msgs...); err != nil {
		return err
	}
	return tx.Commit()
}

// readTranscript returns the numbers of the lines in the order of their writing.
func (t *trial) readTranscript(ctx context.Context) ([]int, error) {
	rows, err := t.db.QueryContext(ctx, fmt.Sprintf("SELECT line FROM %s ORDER BY position", t.transcript))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var applied []int
	for rows.Next() {
		var n int
		if err := rows.Scan(&n); err != nil {
			return nil, err
		}
		applied = append(applied, n)
	}
	return applied, rows.Err()
}
