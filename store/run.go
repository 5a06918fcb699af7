package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/outbox"
)

// Run runs b and relays the outbox to it, until ctx ends or b is closed. It rides
// out outages of the database and the broker. If the bus or the relay fails, it
// stops the other and returns the error.
//
// At a stop, running handlers finish first. The relay then sends what has been
// committed, for up to [Options.FlushTimeout]. Close b and the pool after Run returns.
func (s *Store[Tx]) Run(ctx context.Context, b *bus.Bus) error {
	if b == nil {
		return errors.New("store: run: the bus is nil")
	}
	p := s.get()
	if p.Outbox == nil {
		return errors.New("store: run: the test bus runs by itself, and so does its store")
	}
	handling, stopHandling := context.WithCancel(ctx)
	defer stopHandling()
	relaying, stopRelaying := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRelaying()

	var (
		helpers  sync.WaitGroup
		relayErr error
	)
	helpers.Go(func() { s.expire(handling) })
	helpers.Go(func() {
		defer stopHandling()
		defer stopRelaying()
		// The bus's own Run says whether it was closed too early.
		if err := p.Outbox.Relay(relaying, b); !errors.Is(err, bus.ErrClosed) {
			relayErr = err
		}
	})
	err := b.Run(handling)
	stopHandling()
	if err == nil {
		if err := s.flush(relaying); err != nil {
			p.Logger.Warn("store: messages may be left in the outbox, for the next relay", "reason", err)
		}
	}
	stopRelaying()
	helpers.Wait()
	return errors.Join(err, relayErr)
}

var flushPace = backoff.Policy{Min: 5 * time.Millisecond, Max: 200 * time.Millisecond}

// clockGrain allows for a database's coarse clock, by which a row that was just
// committed has no age.
const clockGrain = 50 * time.Millisecond

// flush waits until the messages that are in the outbox now have left it. It
// does not wait for later ones, which other processes may go on writing.
func (s *Store[Tx]) flush(ctx context.Context) error {
	p, began := s.get(), time.Now()
	ctx, cancel := context.WithTimeout(ctx, p.FlushTimeout)
	defer cancel()
	var reason error
	for polls := 1; ; polls++ {
		waited := time.Since(began)
		switch status, err := p.Outbox.Status(ctx); {
		case err == nil && (sendable(&status) <= 0 || status.OldestAge+clockGrain < waited):
			return nil
		case err == nil:
			reason = fmt.Errorf("%d were pending; troubles: %v", status.Pending, status.Troubles)
		case reason == nil || ctx.Err() == nil:
			reason = err
		}
		if !flushPace.Wait(ctx, polls) {
			return reason
		}
	}
}

// sendable leaves out the messages that the broker has refused, and those behind them.
func sendable(status *outbox.Status) int64 {
	n := status.Pending
	for _, key := range status.Parked {
		n -= 1 + key.Behind
	}
	return n
}

// expire deletes the inbox's old records, which only new messages would otherwise do.
func (s *Store[Tx]) expire(ctx context.Context) {
	p := s.get()
	ticker := time.NewTicker(p.ExpireEvery)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		bounded, cancel := context.WithTimeout(ctx, time.Minute)
		_, err := p.Expire(bounded)
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			p.Logger.Warn("store: the inbox's old records cannot be deleted", "error", err)
		}
		failing = err != nil
	}
}
