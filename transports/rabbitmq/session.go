package rabbitmq

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	countTimeout = 250 * time.Millisecond // the broker's
	countTries   = 20
)

// session is a run of requests. The broker closes a channel to say no, so it
// opens another when it has to.
type session struct {
	conn *connection
	ch   *amqp.Channel
}

func (s *session) channel() (*amqp.Channel, error) {
	if s.ch == nil || s.ch.IsClosed() {
		ch, err := s.conn.client.Channel()
		if err != nil {
			return nil, err
		}
		s.ch = ch
	}
	return s.ch, nil
}

func (s *session) close() {
	if s.ch != nil {
		_ = s.ch.Close() // nothing depends on it
	}
}

func (s *session) findExchange(name string) error {
	ch, err := s.channel()
	if err != nil {
		return err
	}
	return ch.ExchangeDeclarePassive(name, amqp.ExchangeFanout, true, false, false, false, nil)
}

func (s *session) findQueue(name string) (amqp.Queue, error) {
	ch, err := s.channel()
	if err != nil {
		return amqp.Queue{}, err
	}
	// A quorum queue that is slow to give its counts is reported as empty and unused.
	for tries := 1; ; tries++ {
		asked := time.Now()
		q, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
		if err != nil || q.Messages+q.Consumers > 0 || time.Since(asked) < countTimeout || tries == countTries {
			return q, err
		}
	}
}

// ask runs requests on a shared connection. They take no context, so if ctx ends
// they go on alone until they are answered or the connection ends.
func ask[T any](ctx context.Context, c *connection, requests func(*session) (T, error)) (none T, err error) {
	if err := c.reserveChannel(ctx); err != nil {
		return none, err
	}
	return start(c.dialer, func() (T, error) {
		defer c.releaseChannel()
		s := &session{conn: c}
		defer s.close()
		value, err := requests(s)
		return value, c.explain(err)
	}).wait(ctx)
}

func (c *connection) do(ctx context.Context, requests func(*session) error) error {
	_, err := ask(ctx, c, func(s *session) (struct{}, error) { return struct{}{}, requests(s) })
	return err
}

// askControl runs requests on the connection that no resource alarm blocks.
func askControl[T any](ctx context.Context, t *Transport, requests func(*session) (T, error)) (value T, err error) {
	c, err := t.control.get(ctx)
	if err != nil {
		return value, err
	}
	value, err = ask(ctx, c, requests)
	return value, classify(err)
}
