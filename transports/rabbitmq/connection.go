package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

const (
	goodbyeTimeout = time.Second
	replyTimeout   = time.Minute
	leaveTimeout   = transports.SettleTimeout - 2*goodbyeTimeout
)

var errNoReply = errors.New("the broker did not answer in time")

// connection is one AMQP connection. It is never repaired, only replaced.
type connection struct {
	dialer  *dialer
	client  *amqp.Connection
	socket  *socket
	address string

	blocked atomic.Pointer[blockage]
	gone    chan struct{} // closed once reason is set
	reason  error

	reserved chan struct{}          // has room for channel_max
	reclaim  atomic.Pointer[func()] // asks whoever keeps channels open to close one
}

// blockage is a resource alarm, for as long as it lasts.
type blockage struct {
	reason string
	lifted chan struct{}
}

func newConnection(d *dialer, client *amqp.Connection, sock *socket, address, role string) (*connection, error) {
	c := &connection{dialer: d, client: client, socket: sock, address: address, gone: make(chan struct{}), reserved: make(chan struct{}, client.Config.ChannelMax)}
	closes, blocks := client.NotifyClose(make(chan *amqp.Error, 1)), client.NotifyBlocked(make(chan amqp.Blocking, 4))
	err := d.spawn(func() { c.watch(role, closes, blocks) })
	if err == nil {
		err = d.spawn(func() {
			select {
			case <-d.life.Done():
				c.close()
			case <-c.gone:
			}
		})
	}
	if err != nil {
		sock.fail(err)
		return nil, err
	}
	return c, nil
}

func (c *connection) watch(role string, closes <-chan *amqp.Error, blocks <-chan amqp.Blocking) {
	log := c.dialer.Logger.With("broker", c.address, "connection", role)
	for b := range blocks {
		var now *blockage
		if b.Active {
			now = &blockage{reason: b.Reason, lifted: make(chan struct{})}
			log.Warn("rabbitmq: the broker blocks publishing", "reason", b.Reason)
		} else {
			log.Info("rabbitmq: the broker accepts publishing again")
		}
		if before := c.blocked.Swap(now); before != nil {
			close(before.lifted)
		}
	}
	cause := context.Cause(c.socket.life)
	if sent := <-closes; sent != nil && (sent.Server || cause == nil || !errors.Is(cause, errNoReply)) {
		cause = sent
	}
	switch {
	case c.dialer.life.Err() != nil:
		c.reason = errClosed
	case cause == nil:
		c.reason = amqp.ErrClosed
	default:
		c.reason = fmt.Errorf("lost the connection to %s: %w", c.address, cause)
	}
	close(c.gone)
}

// explain replaces the client's bare "not open" with why the connection ended.
func (c *connection) explain(err error) error {
	if err == nil || c.alive() {
		return err
	}
	<-c.gone
	return c.reason
}

func (c *connection) alive() bool { return c.socket.life.Err() == nil && !c.client.IsClosed() }

func (c *connection) alarm() error {
	if b := c.blocked.Load(); b != nil {
		return fmt.Errorf("the broker blocks publishing (%s)", b.reason)
	}
	return nil
}

// close says goodbye if the broker is listening.
func (c *connection) close() {
	if c.alarm() == nil {
		timer := time.AfterFunc(goodbyeTimeout, func() { c.socket.fail(errNoReply) })
		defer timer.Stop()
		_ = c.client.Close() // the socket is closed either way
	}
	_ = c.socket.Close()
}

// guard bounds requests, which take no context, by ending the connection if
// they last too long, or too long after ctx. It is for a connection with one user.
func (c *connection) guard(ctx context.Context, grace time.Duration) (done func()) {
	finished := make(chan struct{})
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		timer := time.NewTimer(replyTimeout)
		defer timer.Stop()
		for stopping := ctx.Done(); ; {
			select {
			case <-stopping:
				stopping = nil
				timer.Reset(grace)
			case <-timer.C:
				c.socket.fail(errNoReply)
			case <-finished:
				return
			}
		}
	}()
	return func() {
		close(finished)
		<-watched
	}
}

// awaitUnblocked keeps messages out of a socket that nobody reads, so that a
// caller who gives up knows that they are stored nowhere.
func (c *connection) awaitUnblocked(ctx context.Context) error {
	for b := c.blocked.Load(); b != nil; b = c.blocked.Load() {
		if err := c.socket.await(ctx, b.lifted); err != nil {
			return c.withAlarm(c.explain(err))
		}
	}
	return nil
}

// withAlarm adds the resource alarm, if any, to err.
func (c *connection) withAlarm(err error) error {
	if alarm := c.alarm(); alarm != nil {
		return fmt.Errorf("%w: %w", alarm, err)
	}
	return err
}
