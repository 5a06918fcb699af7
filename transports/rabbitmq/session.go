package rabbitmq

import (
	"context"
	"fmt"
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

// evictionPace is how long a request waits for an evicted channel to get its
// confirms and close, before it evicts another.
const evictionPace = 100 * time.Millisecond

// reserveChannel waits until a shared connection is below its channel_max, and
// evicts publishing channels to get there. The caller closes its channel, and
// then calls releaseChannel.
func (c *connection) reserveChannel(ctx context.Context) error {
	for {
		select {
		case c.reserved <- struct{}{}:
			return nil
		default:
		}
		if reclaim := c.reclaim.Load(); reclaim != nil {
			(*reclaim)()
		}
		select {
		case c.reserved <- struct{}{}:
			return nil
		case <-time.After(evictionPace):
		case <-c.gone:
			return c.reason
		case <-ctx.Done():
			return fmt.Errorf("waiting for one of the %d channels that the broker's channel_max allows: %w", cap(c.reserved), ctx.Err())
		}
	}
}

// releaseChannel undoes reserveChannel.
func (c *connection) releaseChannel() { <-c.reserved }
