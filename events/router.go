package events

import (
	"context"
	"errors"
	"fmt"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

// Router says which handler gets which event type.
type Router struct {
	// Routes has one entry for each type; see [On].
	Routes []Route

	// Other gets what no route takes: other types, messages with no type, and
	// tombstones if the subscription asks for them. Nil dead-letters them, and
	// [SkipUnknown] skips other types.
	Other handler.Raw
}

// Route is an event type with its handler.
type Route struct {
	name   string
	handle handler.Raw
	fault  error
}

// On routes the events of type t to h, upcast to its version.
func On[T any](t Type[T], h handler.Func[T]) Route {
	r := Route{name: t.Name, fault: t.check()}
	if r.fault == nil && h == nil {
		r.fault = fmt.Errorf("the handler of %q is nil", t.Name)
	}
	r.handle = func(ctx context.Context, raw handler.Message[[]byte]) error {
		data, err := t.Decode(raw.Meta, raw.Data)
		if err == nil {
			return h(ctx, handler.Message[T]{Meta: raw.Meta, Data: data})
		}
		// The rule of a bus.Codec: what cannot be read now cannot be read later.
		if outcome, delay := handler.OutcomeOf(err); outcome == handler.OutcomeRetry && delay == 0 {
			return handler.Permanent(err)
		}
		return err
	}
	return r
}

// SkipUnknown is a [Router.Other] that acknowledges events of other types
// unread, and counts them as ignored. A message with no type at all is still
// dead-lettered: it may be a wanted event whose sender forgot the envelope.
func SkipUnknown(_ context.Context, m handler.Message[[]byte]) error {
	if m.Type == "" && !m.Tombstone {
		return handler.Permanent(unknownType(""))
	}
	return handler.Ignore("no route for this event type")
}

// Subscribe is [bus.Topic.Subscribe] with a handler for each event type. They
// share one subscription, so a key's events are handled in order whatever their
// types. The routes do the decoding: of topic, only the name and the broker's
// settings are used, and a consumer needs to declare only the types it wants.
func Subscribe[E any](ctx context.Context, b *bus.Bus, topic bus.Topic[E], name string, router Router, opts *bus.SubscribeOptions) error {
	h, err := router.handler()
	if err != nil {
		return fmt.Errorf("events: subscribe %.249q to %.249q: %w", name, topic.Name, err)
	}
	return undecoded(topic).Subscribe(ctx, b, name, h, opts)
}

func (r Router) handler() (handler.Raw, error) {
	routes := make(map[string]handler.Raw, len(r.Routes))
	var faults []error
	if len(r.Routes) == 0 {
		faults = append(faults, errors.New("field Routes is empty"))
	}
	for i, route := range r.Routes {
		switch {
		case route.handle == nil:
			faults = append(faults, fmt.Errorf("route %d is the zero value, want the result of On", i))
		case route.fault != nil:
			faults = append(faults, route.fault)
		case routes[route.name] != nil:
			faults = append(faults, fmt.Errorf("type %q has two routes", route.name))
		}
		routes[route.name] = route.handle
	}
	return func(ctx context.Context, m handler.Message[[]byte]) error {
		switch handle := routes[m.Type]; {
		case handle != nil && !m.Tombstone:
			return handle(ctx, m)
		case r.Other != nil:
			return r.Other(ctx, m)
		case m.Tombstone:
			return handler.Permanent(errors.New("events: a tombstone arrived, and the router has no Other to take it"))
		}
		return handler.Permanent(unknownType(m.Type))
	}, errors.Join(faults...)
}

func undecoded[E any](t bus.Topic[E]) bus.Topic[[]byte] {
	return bus.Topic[[]byte]{
		Name: t.Name, Partitions: t.Partitions,
		Retention: t.Retention, RetentionBytes: t.RetentionBytes, Compact: t.Compact, Partitioner: t.Partitioner,
		AllowNoSubscribers: t.AllowNoSubscribers, Exchange: t.Exchange, RoutingKey: t.RoutingKey,
	}
}
