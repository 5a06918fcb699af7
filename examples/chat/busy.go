package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/examples/internal/demo"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/store/sqlstore"
)

const (
	busyChat   = "busy"
	busyLines  = 400
	quietChats = 50
	lineTime   = 2 * time.Millisecond

	// smallWindow stands for a backlog that outgrows memory. The default window
	// would hold one as short as this.
	smallWindow = 64
)

// busyFigures describe a backlog of one busy chat's lines, and then one line of each quiet chat.
type busyFigures struct {
	Window     int   `json:"window"` // 0 for the default
	Sent       int   `json:"sent"`
	Handled    int   `json:"handled"`
	Lost       int   `json:"lost"`
	Duplicates int   `json:"duplicates"`
	OutOfOrder int   `json:"out_of_order"`
	Parked     int64 `json:"parked"`

	// These run from the first line's start to the last quiet or busy line's end.
	QuietMillis int64 `json:"quiet_done_ms"`
	BusyMillis  int64 `json:"busy_done_ms"`
}

type busyReport struct {
	Off     busyFigures `json:"busy_parking_off"`
	On      busyFigures `json:"busy_parking_on"`
	Default busyFigures `json:"busy_default_window"`
}

// compareBusy runs the three at once, since their handlers only sleep.
func compareBusy(ctx context.Context, db *demo.Database) (r *busyReport, err error) {
	prefix := "chat_" + demo.RunID() + "_"
	defer func() { err = errors.Join(err, db.DropTables(ctx, prefix)) }()
	store, err := sqlstore.New(ctx, db.DB, &sqlstore.Options{OutboxTable: prefix + "outbox", InboxTable: prefix + "inbox", ParkingTable: prefix + "parking"})
	if err != nil {
		return nil, err
	}
	r = &busyReport{}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return r.Off.run(running, &bus.SubscribeOptions{Window: smallWindow}) })
	group.Go(func() error { return r.On.run(running, &bus.SubscribeOptions{Window: smallWindow, Parking: store}) })
	group.Go(func() error { return r.Default.run(running, &bus.SubscribeOptions{}) })
	return r, group.Wait()
}

func (f *busyFigures) run(ctx context.Context, opts *bus.SubscribeOptions) error {
	lines := make([]line, busyLines+quietChats)
	for n := range lines {
		if lines[n] = (line{N: n, Chat: busyChat}); n >= busyLines {
			lines[n].Chat = fmt.Sprint("quiet-", n)
		}
	}
	b, err := bus.Open(ctx, demo.BusURL(), &bus.Options{Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	if err != nil {
		return err
	}
	defer b.Close()

	running, stop := context.WithCancel(ctx)
	defer stop()
	giveUp := time.AfterFunc(2*giveUpAfter, stop)
	defer giveUp.Stop()
	var (
		mu      sync.Mutex
		applied []int
		seen    = map[int]bool{}
	)
	began := sync.OnceValue(time.Now)
	topic := bus.Topic[line]{Name: "chat-busy-" + demo.RunID(), Key: func(l line) string { return l.Chat }, Partitions: 1}
	err = topic.Subscribe(ctx, b, "transcript", func(_ context.Context, m handler.Message[line]) error {
		start := began()
		time.Sleep(lineTime)
		mu.Lock()
		defer mu.Unlock()
		if elapsed := time.Since(start).Milliseconds(); m.Key == busyChat {
			f.BusyMillis = elapsed
		} else {
			f.QuietMillis = elapsed
		}
		if applied, seen[m.Data.N] = append(applied, m.Data.N), true; len(seen) == len(lines) {
			stop()
		}
		return nil
	}, opts)
	if err == nil {
		err = topic.Publish(ctx, b, lines...)
	}
	if err == nil {
		err = errors.Join(b.Run(running), ctx.Err())
	}
	if err != nil {
		return err
	}
	mu.Lock()
	defer mu.Unlock()
	c := count(lines, applied)
	f.Window, f.Parked = opts.Window, b.Stats()[0].Parking.Moved
	f.Sent, f.Handled, f.Lost, f.Duplicates, f.OutOfOrder = c.Sent, c.Handled, c.Lost, c.Duplicates, c.OutOfOrder
	return nil
}

// check allows repeats, since these runs have no inbox.
func (r *busyReport) check() error {
	for _, f := range []busyFigures{r.Off, r.On, r.Default} {
		if f.Lost+f.OutOfOrder > 0 {
			return fmt.Errorf("a run with a busy chat broke a promise: %d lost, %d out of order", f.Lost, f.OutOfOrder)
		}
	}
	return nil
}

func (r *busyReport) print(out io.Writer) error {
	fmt.Fprintf(out, "\nOne busy chat's %d lines are ahead of %d quiet chats in one partition, at %v a line.\n\n", busyLines, quietChats, lineTime)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\twindow\tquiet chats done\tbusy chat done\tparked\tlost\tout of order\t\n")
	row := func(name string, window any, f busyFigures) {
		fmt.Fprintf(table, "%s\t%v\t%d ms\t%d ms\t%d\t%d\t%d\t\n", name, window, f.QuietMillis, f.BusyMillis, f.Parked, f.Lost, f.OutOfOrder)
	}
	row("parking off", r.Off.Window, r.Off)
	row("parking on", r.On.Window, r.On)
	row("parking off", "default", r.Default)
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprint(out, "\nThe small window stands for a backlog that outgrows memory. The default one grows past a busy chat\n"+
		"by itself, up to MaxBytes (on RabbitMQ, the prefetch). Parking is for what lies beyond.\n")
	return err
}
