package conn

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

// Session is a run of requests. The broker closes a channel to say no, so it
// opens another when it has to.
type Session struct {
	Conn *Connection
	Ch   *amqp.Channel

	closes  <-chan *amqp.Error // of Ch
	helpers []*Session         // each with a reservation
	silence *time.Timer        // see Bound
}

// Channel returns an open channel.
func (s *Session) Channel() (*amqp.Channel, error) {
	if s.silence != nil {
		s.silence.Reset(unansweredTimeout)
	}
	if s.Ch == nil || s.Ch.IsClosed() {
		ch, err := s.Conn.Client.Channel()
		if err != nil {
			return nil, err
		}
		s.Ch, s.closes = ch, ch.NotifyClose(make(chan *amqp.Error, 1))
	}
	return s.Ch, nil
}

// Close leaves the connection open.
func (s *Session) Close() {
	s.Dismiss()
	if s.Ch != nil {
		_ = s.Ch.Close() // nothing depends on it
	}
}

// FindExchange is a passive declaration.
func (s *Session) FindExchange(name string) error {
	ch, err := s.Channel()
	if err != nil {
		return err
	}
	return ch.ExchangeDeclarePassive(name, amqp.ExchangeFanout, true, false, false, false, nil)
}

// FindQueue is a passive declaration, with the queue's counts.
func (s *Session) FindQueue(name string) (amqp.Queue, error) {
	ch, err := s.Channel()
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

// ReserveChannel waits until a shared connection is below its channel_max, and
// evicts publishing channels to get there. The caller closes its channel, and
// then calls ReleaseChannel.
func (c *Connection) ReserveChannel(ctx context.Context) error {
	for {
		select {
		case c.reserved <- struct{}{}:
			return nil
		default:
		}
		if reclaim := c.Reclaim.Load(); reclaim != nil {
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

// ReleaseChannel undoes ReserveChannel.
func (c *Connection) ReleaseChannel() { <-c.reserved }
