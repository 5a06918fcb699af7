package topology

import (
	"cmp"
	"crypto/sha256"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// feedOf is the binding by which messages enter the subscription.
func feedOf(sub transports.Subscription, l Layout) binding {
	feed := binding{From: cmp.Or(sub.Config.Exchange, sub.Topic), Key: sub.Config.RoutingKey, To: l.Queues(sub)[0]}
	if l.Ordered() {
		feed.To, feed.ToExchange = NamesOf(sub).router(), true
	}
	return feed
}

func sourceDigest(sub transports.Subscription) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", cmp.Or(sub.Config.Exchange, sub.Topic), sub.Config.RoutingKey, sub.Queue))
	return fmt.Sprintf("%x", sum[:12])
}

// sourceMarker records the exchange and the routing key as [settingsMarker] does
// the layout. Bindings cannot be listed, so nothing else tells a changed one from a deleted one.
func sourceMarker(sub transports.Subscription) exchange {
	e := marker(NamesOf(sub).source())
	e.Args = amqp.Table{alternateExchange: "lanebus:v1:source:" + sourceDigest(sub)}
	return e
}

func sourceMismatch(sub transports.Subscription, l Layout, doubt string) error {
	feed := feedOf(sub, l)
	return fmt.Errorf("%w: the subscription was created with another Exchange or RoutingKey%s; to change it, "+
		"stop its members, create %v, remove the old binding, and delete exchange %q if it exists",
		transports.ErrMismatch, doubt, part{binding: feed}, NamesOf(sub).source())
}

// pinSource records the subscription's source, or fails if it has another.
func pinSource(s *conn.Session, sub transports.Subscription, l Layout) error {
	err := declareExchange(s, sourceMarker(sub))
	switch conn.Reply(err).Code {
	case amqp.PreconditionFailed:
		return sourceMismatch(sub, l, "")
	case amqp.AccessRefused:
		return nil // it stays unrecorded, and is judged by its bindings
	}
	return err
}

// history is what earlier declarations have left.
type history struct {
	complete   bool // one of them got as far as binding the source
	unrecorded bool // and no marker says which source that was
}

// findHistory relies on the order of declaring: the source's marker comes
// before the queues, and the members' exchange after the source's binding.
func findHistory(s *conn.Session, sub transports.Subscription, l Layout) (h history, err error) {
	n := NamesOf(sub)
	var bindable bool
	if l.Ordered() {
		if h.complete, err = found(s.FindExchange(n.Members())); h.complete {
			bindable, err = found(s.FindExchange(n.router()))
		}
	} else {
		_, err = s.FindQueue(n.shared())
		bindable, err = found(err)
	}
	if !bindable {
		return h, err
	}
	err = s.FindExchange(n.source())
	if h.unrecorded = conn.IsDeleted(err) || conn.Reply(err).Code == amqp.AccessRefused; h.unrecorded {
		h.complete, err = true, nil
	}
	return h, err
}

// checkUnrecorded judges a subscription with no marker by its bindings, and
// reports whether it could. Only one of a topic's own exchange is bound to [SubscribedMarker].
func (v *inventory) checkUnrecorded(s *conn.Session, sub transports.Subscription, l Layout) (checked bool, err error) {
	bound, _ := v.inspector.bound(s.Conn, feedOf(sub, l), binding{From: SubscribedMarker(sub.Topic), To: l.Queues(sub)[0]})
	switch {
	case len(bound) == 0:
		return false, nil
	case bound[0] || bound[1] && sub.Config.Exchange == "":
		return true, nil
	}
	return true, sourceMismatch(sub, l, ", or has lost its binding")
}

// found turns the answer to a passive declaration into yes or no.
func found(err error) (bool, error) {
	if conn.IsDeleted(err) {
		return false, nil
	}
	return err == nil, err
}
