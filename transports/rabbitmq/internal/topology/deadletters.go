package topology

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// DeadLetterQueue returns the counts of a subscription's dead letters.
func (d *Declarer) DeadLetterQueue(ctx context.Context, sub transports.Subscription) (amqp.Queue, error) {
	return conn.Ask(ctx, d.control, func(s *conn.Session) (amqp.Queue, error) { return s.FindQueue(sub.DeadLetters()) })
}

// letterGuard orders the looks at one dead-letter queue.
type letterGuard struct {
	busy sync.Mutex // held during a look, so that callers gather for the next; it is taken after a channel

	mu   sync.Mutex
	next *conn.Attempt[struct{}] // a look that has yet to begin
}

func (d *Declarer) guardOf(sub transports.Subscription) *letterGuard {
	stored, _ := d.letterGuards.LoadOrStore(NamesOf(sub), &letterGuard{})
	g, _ := stored.(*letterGuard)
	return g
}

// EnsureDeadLetters checks that the dead letters' queue is bound to their exchange, and unless
// NoDeclare is set, creates what is missing. Callers share a look that begins after their calls.
func (d *Declarer) EnsureDeadLetters(ctx context.Context, sub transports.Subscription) error {
	g := d.guardOf(sub)
	g.mu.Lock()
	if g.next == nil {
		g.next = conn.Start(d.control.Dialer, func() (struct{}, error) { return struct{}{}, d.lookForDeadLetters(g, sub) })
	}
	look := g.next
	g.mu.Unlock()
	_, err := look.Wait(ctx)
	return err
}

func (d *Declarer) lookForDeadLetters(g *letterGuard, sub transports.Subscription) error {
	begin := sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.next = nil
	})
	defer begin() // if there is no connection
	return d.control.Look(func(s *conn.Session) error {
		g.busy.Lock()
		defer g.busy.Unlock()
		// One confirm frees many listeners. Those that are ready to run share this look.
		runtime.Gosched()
		begin()
		if d.Opts.NoDeclare {
			return d.findDeadLetters(s, sub)
		}
		return d.bindDeadLetters(s, sub)
	})
}

// findDeadLetters takes the binding on trust if it cannot be seen.
func (d *Declarer) findDeadLetters(s *conn.Session, sub transports.Subscription) error {
	b, name := deadLetterTopology(sub).Bindings[0], []string{sub.DeadLetters()}
	bound, _ := d.inspector.bound(s.Conn, b) // it logs its failure
	if slices.Contains(bound, true) {
		return nil
	}
	if err := s.FindAll(name, name); err != nil || bound == nil {
		return err
	}
	return fmt.Errorf("%w: %v (%s)", transports.ErrNotFound, part{binding: b}, declareHint)
}

// bindDeadLetters looks first where that is the cheaper: even a binding that exists is written to the broker's log.
func (d *Declarer) bindDeadLetters(s *conn.Session, sub transports.Subscription) error {
	t := deadLetterTopology(sub)
	if !d.patrol.dear.Load() {
		if bound, _ := d.inspector.bound(s.Conn, t.Bindings...); slices.Contains(bound, true) { // it logs its failure
			return nil
		}
	}
	if err := bind(s, t.Bindings); conn.Reply(err).Code != amqp.NotFound {
		return err
	}
	return declareSet(s, t)
}

// DeclareDeadLetters creates what is missing of them.
func (d *Declarer) DeclareDeadLetters(ctx context.Context, sub transports.Subscription) error {
	return d.control.Do(ctx, func(s *conn.Session) error { return declareSet(s, deadLetterTopology(sub)) })
}
