package conn

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

// How long the broker has to answer a close, a request, and a request during a stop.
const (
	GoodbyeTimeout = time.Second
	replyTimeout   = time.Minute
	LeaveTimeout   = transports.SettleTimeout - 2*GoodbyeTimeout
)

// ErrNoReply ends a connection whose broker has left a request unanswered.
var ErrNoReply = errors.New("the broker did not answer in time")

// Connection is one AMQP connection. It is never repaired, only replaced.
type Connection struct {
	Dialer  *Dialer
	Client  *amqp.Connection
	Socket  *Socket
	Address string

	blocked atomic.Pointer[blockage]
	gone    chan struct{} // closed once reason is set
	reason  error

	reserved chan struct{}          // has room for channel_max
	spare    chan *Session          // kept open for [Link.Look], each with its reservation
	Reclaim  atomic.Pointer[func()] // asks whoever keeps channels open to close one
}

// blockage is a resource alarm, for as long as it lasts.
type blockage struct {
	reason string
	lifted chan struct{}
}

func newConnection(d *Dialer, client *amqp.Connection, sock *Socket, address, role string) (*Connection, error) {
	c := &Connection{Dialer: d, Client: client, Socket: sock, Address: address, gone: make(chan struct{}), reserved: make(chan struct{}, client.Config.ChannelMax)}
	c.spare = make(chan *Session, min(spareChannels, cap(c.reserved)/16)) // none where channels are scarce
	closes, blocks := client.NotifyClose(make(chan *amqp.Error, 1)), client.NotifyBlocked(make(chan amqp.Blocking, 4))
	err := d.Spawn(func() { c.watch(role, closes, blocks) })
	if err == nil {
		err = d.Spawn(func() {
			select {
			case <-d.Life.Done():
				c.Close()
			case <-c.gone:
			}
		})
	}
	if err == nil {
		err = d.Spawn(c.watchReader)
	}
	if err != nil {
		sock.fail(err)
		return nil, err
	}
	return c, nil
}

func (c *Connection) watch(role string, closes <-chan *amqp.Error, blocks <-chan amqp.Blocking) {
	log := c.Dialer.Logger.With("broker", c.Address, "connection", role)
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
	cause := context.Cause(c.Socket.Life)
	if sent := <-closes; sent != nil && (sent.Server || cause == nil || !errors.Is(cause, ErrNoReply)) {
		cause = sent
	}
	switch {
	case c.Dialer.Life.Err() != nil:
		c.reason = errClosed
	case cause == nil:
		c.reason = amqp.ErrClosed
	default:
		c.reason = fmt.Errorf("lost the connection to %s: %w", c.Address, cause)
	}
	close(c.gone)
}

// Explain replaces the client's bare "not open" with why the connection ended.
func (c *Connection) Explain(err error) error {
	if err == nil || c.Alive() {
		return err
	}
	<-c.gone
	return c.reason
}

// Alive is false for good once the connection has ended.
func (c *Connection) Alive() bool { return c.Socket.Life.Err() == nil && !c.Client.IsClosed() }

// Alarm returns the resource alarm that blocks the connection, if there is one.
func (c *Connection) Alarm() error {
	if b := c.blocked.Load(); b != nil {
		return fmt.Errorf("the broker blocks publishing (%s)", b.reason)
	}
	return nil
}

// Close says goodbye if the broker is listening.
func (c *Connection) Close() {
	if c.Alarm() == nil {
		timer := time.AfterFunc(GoodbyeTimeout, func() { c.Socket.fail(ErrNoReply) })
		defer timer.Stop()
		_ = c.Client.Close() // the socket is closed either way
	}
	_ = c.Socket.Close()
}

// Guard bounds requests, which take no context, by ending the connection if
// they last too long, or too long after ctx. Those who share the connection lose it too.
func (c *Connection) Guard(ctx context.Context, grace time.Duration) (done func()) {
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
				c.Socket.fail(ErrNoReply)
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

// AwaitUnblocked keeps messages out of a socket that nobody reads, so that a
// caller who gives up knows that they are stored nowhere.
func (c *Connection) AwaitUnblocked(ctx context.Context) error {
	for b := c.blocked.Load(); b != nil; b = c.blocked.Load() {
		if err := c.Socket.await(ctx, b.lifted); err != nil {
			return c.WithAlarm(c.Explain(err))
		}
	}
	return nil
}

// WithAlarm adds the resource alarm, if any, to err.
func (c *Connection) WithAlarm(err error) error {
	if alarm := c.Alarm(); alarm != nil {
		return fmt.Errorf("%w: %w", alarm, err)
	}
	return err
}

// MayBe43 reports that the node is RabbitMQ 4.3 or later, or does not say what it is.
func (c *Connection) MayBe43() bool {
	version, _ := c.Client.Properties["version"].(string)
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err != nil || major > 4 || major == 4 && minor >= 3
}
