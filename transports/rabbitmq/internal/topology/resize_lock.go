package topology

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// ResizePing begins a message in the member slots that is no announcement. It has
// members look for a resize. If a word follows, each sends that and its own
// name to [Names.Resizing]. The first release ignores it.
const ResizePing = "resize "

const (
	// lockTimeout gives the broker time to see that a killed resize has gone.
	lockTimeout = 3 * time.Second
	retryPace   = 100 * time.Millisecond

	pingTimeout     = 2 * time.Second
	rollCallTimeout = 10 * time.Second
	barrierTimeout  = 30 * time.Second

	// routingPause is far more than a node takes to route one message.
	routingPause = 200 * time.Millisecond

	// savingPause lets the nodes write a new queue's name to disk, or one that is killed would forget the
	// queue. Ra does so after up to 1 s with no other such write; the barriers that follow add 0.8 s of slack.
	savingPause = time.Second
)

// resizeLock is the connection of a resize. The lock is an exclusive queue on it, and
// every change goes over it, so a resize that has lost the lock can change nothing.
type resizeLock struct {
	session conn.Session
	name    string
	send    func(context.Context, []byte) error
	others  []*conn.Connection // to the other nodes
}

func newResizeLock(c *conn.Connection, n Names, send func(context.Context, []byte) error) *resizeLock {
	return &resizeLock{session: conn.Session{Conn: c}, name: n.Resizing(), send: send}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// request ends the connection if ctx ends or the broker is silent.
func (l *resizeLock) request(ctx context.Context, do func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer l.session.Conn.Guard(ctx, 0)()
	return do()
}

func (l *resizeLock) onChannel(ctx context.Context, do func(*amqp.Channel) error) error {
	return l.request(ctx, func() error {
		ch, err := l.session.Channel()
		if err != nil {
			return err
		}
		return do(ch)
	})
}

// declare gives each queue a time limit of its own, since a cluster is slow to make them.
func (l *resizeLock) declare(ctx context.Context, t set) error {
	parts := []set{{Exchanges: t.Exchanges}}
	for q := range slices.Chunk(t.Queues, 1) {
		parts = append(parts, set{Queues: q})
	}
	for _, p := range append(parts, set{Bindings: t.Bindings}) {
		if err := l.request(ctx, func() error { return declareSet(&l.session, p) }); err != nil {
			return err
		}
	}
	return nil
}

func (l *resizeLock) deleteExchanges(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := l.onChannel(ctx, func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) }); err != nil {
			return err
		}
	}
	return nil
}

func (l *resizeLock) declareExclusive(ctx context.Context, name string) error {
	return l.onChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, false, false, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		return err
	})
}

// acquire uses each right that a resize needs, so that a missing one shows before anything has changed.
func (l *resizeLock) acquire(ctx context.Context, subscribed string) error {
	for began := time.Now(); ; {
		err := l.declareExclusive(ctx, l.name)
		if err == nil {
			break
		} else if conn.Reply(err).Code != amqp.ResourceLocked {
			return err
		} else if time.Since(began) > lockTimeout {
			return fmt.Errorf("%w: wait for it, or if it was just killed, try again", transports.ErrResizing)
		}
		if err := sleep(ctx, retryPace); err != nil {
			return err
		}
	}
	running := exchange{Name: l.name, Kind: amqp.ExchangeFanout, AutoDelete: true, Args: amqp.Table{alternateExchange: resizedSettings}}
	err := l.declare(ctx, set{Exchanges: []exchange{running}, Bindings: []binding{{From: l.name, To: l.name}}})
	if err == nil {
		if err = l.declare(ctx, set{Bindings: []binding{{From: subscribed, To: l.name}}}); conn.IsDeleted(err) {
			err = nil // no subscription takes the topic's own exchange
		}
	}
	return err
}

// resizeRunning also asks for the exchange's binding, since a kill just before that leaves the exchange.
func (d *Declarer) resizeRunning(s *conn.Session, n Names) (bool, error) {
	if there, err := found(s.FindExchange(n.Resizing())); !there {
		return false, err
	}
	bound, _ := d.inspector.bound(s.Conn, binding{From: n.Resizing(), To: n.Resizing()}) // it logs its failure
	return !slices.Contains(bound, false), nil
}

func (l *resizeLock) release() {
	l.closeOthers()
	l.session.Conn.Close()
}

func (l *resizeLock) closeOthers() {
	for _, c := range l.others {
		c.Close()
	}
}

// checkNodes fails unless every host answers and is up to date. One that is cut off
// would go on routing to the old queues, and deliver those messages when it returns.
func (l *resizeLock) checkNodes(ctx context.Context) (err error) {
	l.closeOthers()
	if l.others, err = l.session.Conn.DialOthers(ctx, "resize"); err != nil {
		return fmt.Errorf("every node must be up; leave one that is stopped for good out of the URL: %w", err)
	}
	return l.barrier(ctx)
}

// ping is only a hint, since members also look by themselves.
func (l *resizeLock) ping(ctx context.Context, word string) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	_ = l.send(ctx, []byte(ResizePing+word))
}

// barrier returns once every node that can be reached routes by the changes made so
// far. A node applies changes in order, so one that has a newer queue has them too.
func (l *resizeLock) barrier(ctx context.Context) error {
	if len(l.others) > 0 {
		name := l.name + "." + rand.Text()[:12]
		if err := l.declareExclusive(ctx, name); err != nil {
			return err
		}
		for _, c := range l.others {
			if err := awaitQueue(ctx, c, name); err != nil {
				return err
			}
		}
	}
	return sleep(ctx, routingPause)
}

func awaitQueue(ctx context.Context, c *conn.Connection, name string) error {
	if !c.Alive() {
		return nil
	}
	defer c.Guard(ctx, 0)()
	s := conn.Session{Conn: c}
	defer s.Close()
	for began := time.Now(); time.Since(began) < barrierTimeout; {
		if _, err := s.FindQueue(name); err == nil || conn.Reply(err).Code == amqp.ResourceLocked || !c.Alive() {
			return nil //nolint:nilerr // the node has it, or is down and catches up before it routes again
		}
		if err := sleep(ctx, retryPace); err != nil {
			return err
		}
	}
	return fmt.Errorf("the node at %s has not seen the last change for %v: mend the cluster", c.Address, barrierTimeout)
}
