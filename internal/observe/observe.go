// Package observe carries what only the bus and the transports know about a
// delivery or a publish to package telemetry, through the context. So it passes
// any middleware, and neither side imports the other.
package observe

import (
	"context"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/lanebus/lanebus/transports"
)

// Broker describes a transport, or the transport of a bus. It is zero for anything else.
func Broker(of any) transports.Description {
	if b, ok := of.(interface{ Transport() transports.Transport }); ok {
		of = b.Transport()
	}
	if d, ok := of.(transports.Describer); ok {
		return d.Describe()
	}
	return transports.Description{}
}

// At describes a broker by a host:port.
func At(system, address string) transports.Description {
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	return transports.Description{System: system, Host: host, Port: number}
}

// Delivery is one delivery of a message, through all its attempts.
type Delivery struct {
	Transport    transports.Transport
	Subscription *transports.Subscription
	Partition    int // negative on a side channel
	Position     int64
	RoutingKey   string

	mu        sync.Mutex
	observers []any
}

type deliveryKey struct{}

// WithDelivery returns the context of an attempt at d.
func WithDelivery(ctx context.Context, d *Delivery) context.Context {
	return context.WithValue(ctx, deliveryKey{}, d)
}

// DeliveryIn returns nil outside a handler.
func DeliveryIn(ctx context.Context) *Delivery {
	d, _ := ctx.Value(deliveryKey{}).(*Delivery)
	return d
}

// FirstSeenBy reports true once for each observer, which must be comparable.
func (d *Delivery) FirstSeenBy(observer any) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.Contains(d.observers, observer) {
		return false
	}
	d.observers = append(d.observers, observer)
	return true
}
