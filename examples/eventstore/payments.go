package main

import (
	"context"
	"database/sql"
	"slices"
	"sync"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/events"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/sqlinbox"
)

// command is in the payments service's own words. Each kind sets a column of
// its own to a fixed value, so a repeat changes nothing and order does not matter.
type command func(context.Context, execer) error

func (p *payments) request(order string, cents int) command {
	return func(ctx context.Context, on execer) error {
		return p.db.exec(ctx, on, "INSERT INTO @payments (id, cents) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET cents = excluded.cents", order, cents)
	}
}

func (p *payments) void(order string) command {
	return func(ctx context.Context, on execer) error {
		return p.db.exec(ctx, on, "INSERT INTO @payments (id, state) VALUES ($1, 'void') ON CONFLICT (id) DO UPDATE SET state = 'void'", order)
	}
}

type payments struct {
	db tables

	// The rest is only for the demonstration.
	mu       sync.Mutex
	commands []command
	repeats  int
}

func newPayments(ctx context.Context, db tables, b *bus.Bus, orders bus.Topic[orderEvent]) (*payments, error) {
	p := &payments{db: db}
	err := db.exec(ctx, db, "CREATE TABLE @payments (id text PRIMARY KEY, state text NOT NULL DEFAULT 'due', cents integer NOT NULL DEFAULT 0)")
	if err != nil {
		return nil, err
	}
	inbox, err := sqlinbox.New(ctx, db.DB, &sqlinbox.Options{Table: db.prefix + "inbox"})
	if err != nil {
		return nil, err
	}
	opts := &idempotency.Options{OnDuplicate: p.noteRepeat}
	onPlaced := idempotency.Transactional(inbox, func(ctx context.Context, tx *sql.Tx, m handler.Message[orderPlaced]) error {
		return p.execute(ctx, tx, p.request(m.Data.Order, m.Data.Cents))
	}, opts)
	onWithdrawn := idempotency.Transactional(inbox, func(ctx context.Context, tx *sql.Tx, m handler.Message[orderWithdrawn]) error {
		return p.execute(ctx, tx, p.void(m.Data.Order))
	}, opts)
	return p, events.Subscribe(ctx, b, orders, "payments", events.Router{
		Routes: []events.Route{events.On(placed, onPlaced), events.On(withdrawn, onWithdrawn)},
		Other:  events.SkipUnknown,
	}, nil)
}

func (p *payments) execute(ctx context.Context, tx *sql.Tx, c command) error {
	p.mu.Lock()
	p.commands = append(p.commands, c)
	p.mu.Unlock()
	return c(ctx, tx)
}

func (p *payments) noteRepeat(context.Context, handler.Meta) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.repeats++
}

func (p *payments) seen() (commands []command, repeats int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.commands), p.repeats
}

// redoBackwards starts from nothing and runs every command twice, last first.
func (p *payments) redoBackwards(ctx context.Context) error {
	if err := p.db.exec(ctx, p.db, "DELETE FROM @payments"); err != nil {
		return err
	}
	commands, _ := p.seen()
	for _, c := range slices.Backward(slices.Repeat(commands, 2)) {
		if err := c(ctx, p.db); err != nil {
			return err
		}
	}
	return nil
}
