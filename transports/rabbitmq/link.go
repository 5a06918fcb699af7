package rabbitmq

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

// link is a shared connection that is made again when it is next needed.
type link struct {
	dialer *dialer
	role   string

	mu     sync.Mutex
	latest *attempt[*connection]
}

// attempt is work that many callers wait for, and any of them may give up on.
type attempt[T any] struct {
	done  chan struct{}
	value T
	err   error
}

func start[T any](d *dialer, work func() (T, error)) *attempt[T] {
	a := &attempt[T]{done: make(chan struct{})}
	if err := d.spawn(func() { a.value, a.err = work(); close(a.done) }); err != nil {
		a.err = err
		close(a.done)
	}
	return a
}

func (a *attempt[T]) finished() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

func (a *attempt[T]) wait(ctx context.Context) (value T, err error) {
	if !a.finished() {
		select {
		case <-a.done:
		case <-ctx.Done():
			return value, fmt.Errorf("waiting for the broker: %w", ctx.Err())
		}
	}
	return a.value, a.err
}

func (l *link) get(ctx context.Context) (*connection, error) {
	if l.dialer.life.Err() != nil {
		return nil, errClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	if before := l.latest; before == nil || before.finished() && (before.err != nil || !before.value.alive()) {
		l.latest = start(l.dialer, func() (*connection, error) { return l.redial(before) })
	}
	latest := l.latest
	l.mu.Unlock()
	return latest.wait(ctx)
}

func (l *link) redial(before *attempt[*connection]) (*connection, error) {
	log := l.dialer.Logger.With("connection", l.role)
	if before != nil && before.err != nil {
		time.Sleep(redialPause)
	} else if before != nil {
		log.Warn("rabbitmq: reconnecting", "error", before.value.explain(amqp.ErrClosed))
	}
	c, err := l.dialer.dial(l.dialer.life, l.role)
	if err == nil && before != nil {
		log.Info("rabbitmq: reconnected", "broker", c.address)
	}
	return c, err
}

// ask runs requests on a shared connection. They take no context, so if ctx ends
// they go on alone until they are answered or the connection ends.
func ask[T any](ctx context.Context, l *link, requests func(*session) (T, error)) (value T, err error) {
	c, err := l.get(ctx)
	if err == nil {
		err = c.reserveChannel(ctx)
	}
	if err != nil {
		return value, err
	}
	value, err = start(c.dialer, func() (T, error) {
		defer c.releaseChannel()
		s := &session{conn: c}
		defer s.close()
		value, err := requests(s)
		return value, c.explain(err)
	}).wait(ctx)
	return value, classify(err)
}

// do is [ask] for requests with no result.
func (l *link) do(ctx context.Context, requests func(*session) error) error {
	_, err := ask(ctx, l, func(s *session) (struct{}, error) { return struct{}{}, requests(s) })
	return err
}
