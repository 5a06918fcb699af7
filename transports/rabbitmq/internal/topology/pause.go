package topology

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

const (
	// switchPatience is how long the inspector is awaited. A resource alarm holds it
	// back, and that is just when an operator may pause.
	switchPatience = 700 * time.Millisecond

	// blindEvery spaces the looks made without the inspector, as the broker logs each miss.
	blindEvery = 5 * time.Second

	// switchArg names a switch in a variant of [anyPaused].
	switchArg = "switch"
)

var switchPace = backoff.Policy{Min: time.Second, Max: time.Second}

// anyPaused exists while a subscription of the virtual host is paused. Each question about a
// binding makes the broker scan them all, so a process asks for this one. Each pause adds
// a variant that names its switch, and only those switches are asked for. A resume leaves its
// variant, lest it take a new pause's. Both ends delete themselves after the last switch's queue.
var anyPaused = binding{From: "lanebus:paused.any", To: "lanebus:paused", ToExchange: true}

func switchArgs(name string) amqp.Table { return amqp.Table{switchArg: name} }

// PauseSwitch names an exchange, and a queue that is bound to it, which exist while
// the subscription is paused. Running members ask for the binding, whose absence
// the broker does not log. Paused ones consume the queue, which is always empty:
// that counts them, and its deletion wakes them.
func PauseSwitch(sub transports.Subscription) string {
	name := string(NamesOf(sub)) + "paused"
	if sub.Queue != "" {
		name += fmt.Sprintf(".%08x", crc32.ChecksumIEEE([]byte(sub.Queue)))
	}
	return name
}

// SetPaused implements [transports.Pauser].
func (d *Declarer) SetPaused(ctx context.Context, sub transports.Subscription, paused bool) error {
	name := PauseSwitch(sub)
	return d.control.Do(ctx, func(s *conn.Session) error {
		_, _, err := d.FindQueues(s, sub)
		if err == nil && sub.Queue != "" {
			_, err = s.FindQueue(sub.Queue)
		}
		if err != nil && (paused || s.FindExchange(name) != nil) {
			return err
		}
		if paused {
			return asOperator(declareSwitch(s, name))
		}
		return asOperator(deleteParts(s, part{exchange: name}, part{queue: name}))
	})
}

// declareSwitch tries again if another subscription's resume takes [anyPaused] away meanwhile.
func declareSwitch(s *conn.Session, name string) (err error) {
	const tries = 5
	from, to := marker(anyPaused.From), marker(anyPaused.To)
	from.AutoDelete, to.AutoDelete = true, true
	for range tries {
		err = declareSet(s, set{
			Exchanges: []exchange{from, to},
			Queues:    []queue{{Name: name, Args: amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}}},
			Bindings:  []binding{{From: to.Name, To: name}},
		})
		if err == nil {
			err = s.Ch.ExchangeBind(to.Name, anyPaused.Key, from.Name, false, switchArgs(name))
		}
		if conn.Reply(err).Code != amqp.NotFound {
			break
		}
	}
	if err != nil {
		return err
	}
	// The exchange comes last, because without the inspector it alone means a pause.
	return declareSet(s, set{Exchanges: []exchange{marker(name)}, Bindings: []binding{{From: name, To: name}}})
}

// asOperator keeps the broker's words for a missing right, without the advice for members.
func asOperator(err error) error {
	if sent := conn.Reply(err); sent.Code == amqp.AccessRefused {
		return errors.New("a right is missing: " + sent.Reason)
	}
	return err
}

// Paused implements [transports.Pauser].
func (d *Declarer) Paused(ctx context.Context, sub transports.Subscription) (bool, error) {
	return conn.Ask(ctx, d.control, func(s *conn.Session) (bool, error) { return d.paused(s, PauseSwitch(sub)) })
}

func (d *Declarer) paused(s *conn.Session, name string) (bool, error) {
	if on := d.inspectSwitches(s.Conn, []string{name}, 1); on != nil {
		return on[0], nil
	}
	return found(s.FindExchange(name))
}

// inspectSwitches returns nil if the inspector does not answer soon. It asks for so many
// of the first switches, and for the rest if [anyPaused] names them.
func (d *Declarer) inspectSwitches(c *conn.Connection, names []string, first int) []bool {
	ctx, cancel := context.WithTimeout(c.Dialer.Life, switchPatience)
	defer cancel()
	on, _ := conn.Start(c.Dialer, func() (on []bool, err error) { // the inspector logs its failure
		var variants []map[string]any
		if first < len(names) {
			if variants, err = d.inspector.variants(c, anyPaused); err != nil {
				return nil, err
			}
		}
		named := map[string]bool{}
		for _, args := range variants {
			name, _ := args[switchArg].(string)
			named[name] = true // one with no name may be for any
		}
		var asked []int
		var bindings []binding
		for i, name := range names {
			if i < first || named[name] || named[""] {
				asked, bindings = append(asked, i), append(bindings, binding{From: name, To: name})
			}
		}
		bound, err := d.inspector.bound(c, bindings...)
		if err != nil {
			return nil, err
		}
		on = make([]bool, len(names))
		for n, i := range asked {
			on[i] = bound[n]
		}
		return on, nil
	}).Wait(ctx)
	return on
}

// countPaused counts the members that wait out a pause.
func countPaused(s *conn.Session, sub transports.Subscription) int {
	q, _ := s.FindQueue(PauseSwitch(sub)) // nobody waits on one that is missing
	return q.Consumers
}

// switchWatch reads the switches of all of a transport's members in one round.
type switchWatch struct {
	mu      sync.Mutex
	waiters map[*switchWaiter]struct{}
	running bool
	warned  sync.Once
}

// WarnOfUnreadSwitch logs the first refusal.
func (d *Declarer) WarnOfUnreadSwitch(err error) {
	d.switches.warned.Do(func() {
		d.log.Warn("rabbitmq: cannot read whether a subscription is paused, so this process may not obey `lanebus pause`", "error", conn.Reply(err).Reason)
	})
}

type switchWaiter struct {
	name    string
	want    bool
	reached chan struct{}
}

// AwaitPaused returns a channel that closes once the switch is seen as wanted, by a
// look that began after this call.
func (d *Declarer) AwaitPaused(sub transports.Subscription, want bool) (reached <-chan struct{}, stop func()) {
	w, waiter := &d.switches, &switchWaiter{PauseSwitch(sub), want, make(chan struct{})}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiters == nil {
		w.waiters = map[*switchWaiter]struct{}{}
	}
	if w.waiters[waiter] = struct{}{}; !w.running {
		w.running = d.control.Dialer.Spawn(d.watchSwitches) == nil
	}
	return waiter.reached, func() { w.remove(waiter) }
}

func (w *switchWatch) remove(waiter *switchWaiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.waiters, waiter)
}

// due ends the watch if nobody waits. The members that are paused come first, and are counted.
func (w *switchWatch) due() (waiters []*switchWaiter, names []string, paused int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, want := range [...]bool{false, true} {
		paused = len(waiters)
		for waiter := range w.waiters {
			if waiter.want == want {
				waiters, names = append(waiters, waiter), append(names, waiter.name)
			}
		}
	}
	w.running = waiters != nil
	return waiters, names, paused
}

// watchSwitches leaves a lost connection for the members to report.
func (d *Declarer) watchSwitches() {
	life := d.control.Dialer.Life
	var lookedBlind time.Time
	for switchPace.Wait(life, 1) {
		waiters, names, paused := d.switches.due()
		if waiters == nil {
			return
		}
		c, err := d.control.Get(life)
		if err != nil {
			continue
		}
		note := func(waiter *switchWaiter, on bool) {
			if on == waiter.want {
				d.switches.remove(waiter)
				close(waiter.reached)
			}
		}
		// Only its own switch may end a pause. While all of them are found by name, none is scanned for.
		if paused > 0 && d.control.Look(func(s *conn.Session) error { return s.FindAll(names[:paused], names[:paused]) }) == nil {
			waiters, names, paused = waiters[paused:], names[paused:], 0
		}
		on := d.inspectSwitches(c, names, paused)
		for i := range on {
			note(waiters[i], on[i])
		}
		if on != nil || time.Since(lookedBlind) < blindEvery {
			continue
		}
		lookedBlind = time.Now()
		_ = d.control.Do(life, func(s *conn.Session) error {
			for _, waiter := range waiters {
				if on, err := found(s.FindExchange(waiter.name)); err == nil {
					note(waiter, on)
				}
			}
			return nil
		})
	}
}
