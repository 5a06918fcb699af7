package consume

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/topology"
)

const standByPace = time.Second

// pausable is a member that leaves the backlog during a pause. To hold its messages
// would run into the queue's consumer timeout, and keep the queue's log from shrinking.
type pausable struct {
	client *Client
	sub    transports.Subscription
	member transports.PausableMember

	stopRun func()     // nil unless Run is running
	ended   chan error // Run's result
}

// RunPausable is [Run], for as long as the subscription is not paused.
func RunPausable(ctx context.Context, t *Client, sub transports.Subscription, member transports.PausableMember) (err error) {
	paused, err := t.Declarer.Paused(ctx, sub)
	if conn.Reply(err).Code == amqp.AccessRefused {
		t.Declarer.WarnOfUnreadSwitch(err)
	} else if err != nil {
		return conn.Wrap(conn.UnlessStopped(ctx, err))
	}
	p := &pausable{client: t, sub: sub, member: member}
	for err = nil; err == nil && ctx.Err() == nil; paused = !paused {
		if paused {
			err = p.waitOutPause(ctx)
		} else {
			err = p.runUntilPaused(ctx)
		}
	}
	if left := p.leave(); err == nil {
		err = left
	}
	return err
}

func (p *pausable) runUntilPaused(ctx context.Context) error {
	p.member.Resume()
	if p.stopRun == nil {
		running, stop := context.WithCancel(ctx)
		ended, m := make(chan error, 1), &troubled{Member: p.member, subjects: map[string]struct{}{}}
		p.stopRun, p.ended = stop, ended
		go func() {
			err := Run(running, p.client, p.sub, m)
			if err == nil {
				m.clear()
			}
			ended <- err
		}()
	}
	paused, stop := p.client.Declarer.AwaitPaused(p.sub, true)
	defer stop()
	select {
	case <-paused:
	case <-ctx.Done():
	case err := <-p.ended:
		return p.afterRun(err)
	}
	return nil
}

// waitOutPause stands by before it leaves, so that it counts as a member throughout.
// It leaves only once no handler runs, or the drain timeout would cancel a slow one.
func (p *pausable) waitOutPause(ctx context.Context) error {
	quiet := p.member.Pause()
	resumed, stop := p.client.Declarer.AwaitPaused(p.sub, false)
	defer stop()
	connection, err := p.client.Dialer.Dial(ctx, "paused "+p.sub.Name+"."+p.sub.Topic)
	if err != nil {
		return conn.Wrap(conn.UnlessStopped(ctx, err))
	}
	defer connection.Close()
	closed := connection.Client.NotifyClose(make(chan *amqp.Error, 1))
	deleted, again := p.standBy(ctx, connection)
	for {
		select {
		case <-again:
			deleted, again = p.standBy(ctx, connection)
		case <-quiet:
			quiet = nil
			if err := p.leave(); err != nil {
				return err
			}
			l, err := p.client.Declarer.LayoutOf(ctx, p.sub)
			if err != nil {
				return conn.Wrap(conn.UnlessStopped(ctx, err))
			}
			defer p.client.Declarer.Watch(ctx, p.sub, l, p.member, new(atomic.Bool))() // the backlog goes on filling
			p.member.Joined()
		case _, open := <-deleted:
			if open {
				continue
			}
			// This look may fail or come too soon, or a new pause may have begun.
			deleted, again = nil, time.After(standByPace)
			if paused, err := p.client.Declarer.Paused(ctx, p.sub); err == nil && !paused {
				return nil
			}
		case <-closed:
			return conn.Wrap(fmt.Errorf("while paused: %w", connection.Explain(amqp.ErrClosed)))
		case err := <-p.ended:
			return p.afterRun(err)
		case <-resumed:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

// standBy consumes the switch's queue, or says when to try again. A member that
// cannot is paused all the same, but is not counted.
func (p *pausable) standBy(ctx context.Context, connection *conn.Connection) (deliveries <-chan amqp.Delivery, again <-chan time.Time) {
	defer connection.Guard(ctx, conn.LeaveTimeout)()
	ch, err := connection.Client.Channel()
	if err == nil {
		deliveries, err = ch.Consume(topology.PauseSwitch(p.sub), Tag, true, false, false, false, nil)
	}
	if conn.Reply(err).Code == amqp.AccessRefused {
		p.client.Dialer.Logger.Warn("rabbitmq: this member is paused, but operators cannot see it, so `lanebus remove` would not refuse",
			"topic", p.sub.Topic, "subscription", p.sub.Name, "error", conn.Reply(err).Reason)
	} else if err != nil {
		again = time.After(standByPace)
	}
	return deliveries, again
}

// leave stops Run, if it runs, and waits for it.
func (p *pausable) leave() error {
	if p.stopRun == nil {
		return nil
	}
	p.stopRun()
	return p.afterRun(<-p.ended)
}

func (p *pausable) afterRun(err error) error {
	p.stopRun()
	p.stopRun, p.ended = nil, nil
	return err
}

// troubled remembers the faults of one Run, which would otherwise outlast it in the health check.
type troubled struct {
	transports.Member

	mu       sync.Mutex
	subjects map[string]struct{}
}

func (m *troubled) Trouble(subject string, err error) {
	if err != nil {
		m.mu.Lock()
		m.subjects[subject] = struct{}{}
		m.mu.Unlock()
	}
	m.Member.Trouble(subject, err)
}

func (m *troubled) clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for subject := range m.subjects {
		m.Member.Trouble(subject, nil)
	}
}
