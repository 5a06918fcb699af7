package observe

import (
	"context"
	"sync"

	"github.com/lanebus/lanebus/transports"
)

// Publish collects where the messages of one call went. Its methods do nothing
// on nil, so whoever reports need not ask whether anyone is watching.
type Publish struct {
	mu     sync.Mutex
	broker transports.Description
	route  Route
	routed bool
}

// Route is the way of a message within a broker. An empty field is unknown.
type Route struct{ Partition, RoutingKey string }

type publishKey struct{}

// WatchPublish returns the context to publish with, and what it collects.
func WatchPublish(ctx context.Context) (context.Context, *Publish) {
	p := &Publish{}
	return context.WithValue(ctx, publishKey{}, p), p
}

// PublishIn returns nil unless the call is watched.
func PublishIn(ctx context.Context) *Publish {
	p, _ := ctx.Value(publishKey{}).(*Publish)
	return p
}

// To reports the transport or the bus that the messages are bound for.
func (p *Publish) To(destination any) {
	if p == nil {
		return
	}
	broker := Broker(destination)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.broker = broker
}

// Routed reports one message's route.
func (p *Publish) Routed(r Route) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.routed && r != p.route {
		r = Route{}
	}
	p.route, p.routed = r, true
}

// Result returns the broker, and the route if all the messages share one.
func (p *Publish) Result() (transports.Description, Route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.broker, p.route
}
