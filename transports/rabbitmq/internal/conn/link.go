package conn

import (
	"context"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// redialPause keeps a busy publisher from flooding a broker that is down. It is
// short because callers wait for it; the bus and the relay back off.
const redialPause = 5 * time.Millisecond

// Link is a shared connection that is made again when it is next needed.
type Link struct {
	Dialer *Dialer
	Role   string

	mu     sync.Mutex
	latest *Attempt[*Connection]
}

// Attempt is work that many callers wait for, and any of them may give up on.
type Attempt[T any] struct {
	done  chan struct{}
	Value T
	Err   error
}

// Start runs work in a goroutine of the dialer's.
func Start[T any](d *Dialer, work func() (T, error)) *Attempt[T] {
	a := &Attempt[T]{done: make(chan struct{})}
	if err := d.Spawn(func() { a.Value, a.Err = work(); close(a.done) }); err != nil {
		a.Err = err
		close(a.done)
	}
	return a
}

// Finished reports that Value and Err are set.
func (a *Attempt[T]) Finished() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// Wait returns the result. If ctx ends first, the work goes on.
func (a *Attempt[T]) Wait(ctx context.Context) (value T, err error) {
	if !a.Finished() {
		select {
		case <-a.done:
		case <-ctx.Done():
			return value, fmt.Errorf("waiting for the broker: %w", ctx.Err())
		}
	}
	return a.Value, a.Err
}

// Get returns the live connection. Callers that find none share one dial.
func (l *Link) Get(ctx context.Context) (*Connection, error) {
	if l.Dialer.Life.Err() != nil {
		return nil, errClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	if before := l.latest; before == nil || before.Finished() && (before.Err != nil || !before.Value.Alive()) {
		l.latest = Start(l.Dialer, func() (*Connection, error) { return l.redial(before) })
	}
	latest := l.latest
	l.mu.Unlock()
	return latest.Wait(ctx)
}

func (l *Link) redial(before *Attempt[*Connection]) (*Connection, error) {
	log := l.Dialer.Logger.With("connection", l.Role)
	if before != nil && before.Err != nil {
		time.Sleep(redialPause)
	} else if before != nil {
		log.Warn("rabbitmq: reconnecting", "error", before.Value.Explain(amqp.ErrClosed))
	}
	c, err := l.Dialer.Dial(l.Dialer.Life, l.Role)
	if err == nil && before != nil {
		log.Info("rabbitmq: reconnected", "broker", c.Address)
	}
	return c, err
}

// Ask runs requests on a shared connection. They take no context, so if ctx ends
// they go on alone until they are answered or the connection ends.
func Ask[T any](ctx context.Context, l *Link, requests func(*Session) (T, error)) (value T, err error) {
	c, err := l.Get(ctx)
	if err == nil {
		err = c.ReserveChannel(ctx)
	}
	if err != nil {
		return value, err
	}
	value, err = Start(c.Dialer, func() (T, error) {
		defer c.ReleaseChannel()
		s := &Session{Conn: c}
		defer s.Bound()()
		defer s.Close()
		value, err := requests(s)
		return value, c.Explain(err)
	}).Wait(ctx)
	return value, Classify(err)
}

// Do is [ask] for requests with no result.
func (l *Link) Do(ctx context.Context, requests func(*Session) error) error {
	_, err := Ask(ctx, l, func(s *Session) (struct{}, error) { return struct{}{}, requests(s) })
	return err
}

// spareChannels is the most that a connection keeps open for [Link.Look].
const spareChannels = 4

// Look is Do for frequent and short requests, to which opening and closing a channel would add
// two round trips. It waits for them, or for the connection's end.
func (l *Link) Look(requests func(*Session) error) error {
	c, err := l.Get(l.Dialer.Life)
	if err != nil {
		return err
	}
	var s *Session
	select {
	case s = <-c.spare:
	default:
		if err := c.ReserveChannel(l.Dialer.Life); err != nil {
			return err
		}
		s = &Session{Conn: c}
	}
	done := s.Bound()
	err = c.Explain(requests(s))
	done()
	select {
	case c.spare <- s:
	default:
		defer s.Bound()()
		s.Close()
		c.ReleaseChannel()
	}
	return Classify(err)
}
