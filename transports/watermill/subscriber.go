package watermill

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports"
)

// defaultDrainTimeout ends well before a Router gives up on closing, at 30 s.
const defaultDrainTimeout = 10 * time.Second

// SubscriberOptions configures a [Subscriber]. Nil and the zero value mean the defaults.
type SubscriberOptions struct {
	// Subscribe applies to each topic. A Nack is a failed attempt, and
	// Retry.MaxAttempts 0 here means [bus.Forever], as Watermill's users expect.
	Subscribe bus.SubscribeOptions

	// Bus applies in place of the options of the given bus, which lends only its
	// connection. DrainTimeout, the wait for messages that are out and not yet
	// acknowledged, here defaults to 10 s.
	Bus bus.Options

	// Topic returns a topic's settings, such as its partitions. Its Name is
	// ignored. Nil means the defaults.
	Topic func(name string) bus.Topic[[]byte]
}

// Subscriber is a [message.Subscriber] that reads through Lanebus. It hands out
// one message of each key at a time, and up to ListenerCount in all.
type Subscriber struct {
	bus  *bus.Bus
	name string
	opts SubscriberOptions

	mu      sync.Mutex
	closed  bool
	outputs map[*output]struct{}
	running sync.WaitGroup
}

var (
	_ message.Subscriber           = (*Subscriber)(nil)
	_ message.SubscribeInitializer = (*Subscriber)(nil)
)

// NewSubscriber returns a Watermill subscriber that joins the subscription name
// of each topic, as a consumer group would. It needs no [bus.Bus.Run]. Close it
// before b, so that what was acknowledged last is recorded.
func NewSubscriber(b *bus.Bus, name string, opts *SubscriberOptions) *Subscriber {
	s := &Subscriber{bus: b, name: name, outputs: map[*output]struct{}{}}
	if opts != nil {
		s.opts = *opts
	}
	s.opts.Subscribe.Retry.MaxAttempts = cmp.Or(s.opts.Subscribe.Retry.MaxAttempts, bus.Forever)
	s.opts.Bus.DrainTimeout = cmp.Or(s.opts.Bus.DrainTimeout, defaultDrainTimeout)
	return s
}

// SubscribeInitialize declares the subscription, so that what is published from
// now on is kept for it.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	o, err := s.declare(context.Background(), topic)
	if err != nil {
		return err
	}
	o.stop()
	return o.bus.Close()
}

// Subscribe declares the subscription and returns its messages. When ctx ends
// it hands out no more, waits for those that are out, and closes the channel.
// Their contexts have ctx's values, and outlive it until the drain timeout.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	o, err := s.declare(ctx, topic)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		o.stop()
		return nil, errClosed
	}
	s.outputs[o] = struct{}{}
	s.running.Go(func() {
		o.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.outputs, o)
	})
	return o.messages, nil
}

// declare gives the subscription a bus of its own over the shared connection,
// because Watermill ends subscriptions one by one and a bus ends them together.
func (s *Subscriber) declare(ctx context.Context, topic string) (*output, error) {
	s.mu.Lock()
	closed := s.closed
	s.mu.Unlock()
	if closed {
		return nil, errClosed
	}
	if s.bus == nil {
		return nil, errors.New("watermill: the bus is nil")
	}
	o := &output{messages: make(chan *message.Message)}
	o.life, o.stop = context.WithCancel(ctx)
	var err error
	if o.bus, err = bus.New(borrowed{s.bus.Transport(), o.stop}, &s.opts.Bus); err == nil {
		declaring, cancel := context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
		err = topicNamed(topic, s.opts.Topic).Subscribe(declaring, o.bus, s.name, o.handle, &s.opts.Subscribe)
	}
	if err != nil {
		o.stop()
		return nil, err
	}
	return o, nil
}

// Health is [bus.Bus.Health] for this subscriber's subscriptions, which the bus
// itself does not know of.
func (s *Subscriber) Health(ctx context.Context) error {
	s.mu.Lock()
	closed, outputs := s.closed, slices.Collect(maps.Keys(s.outputs))
	s.mu.Unlock()
	if closed {
		return errClosed
	}
	var faults []error
	for _, o := range outputs {
		faults = append(faults, o.bus.Health(ctx))
	}
	return errors.Join(faults...)
}

// Close ends every subscription as its context would, and waits until their
// channels are closed. It leaves the bus open, and may be called twice.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.closed = true
	for o := range s.outputs {
		o.stop()
	}
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

// borrowed is a transport that belongs to another bus.
type borrowed struct {
	transports.Transport
	gone func() // called once the owner has closed it
}

func (borrowed) Close() error { return nil }

func (b borrowed) Declare(ctx context.Context, sub transports.Subscription) error {
	return b.watch(b.Transport.Declare(ctx, sub))
}

func (b borrowed) Consume(ctx context.Context, sub transports.Subscription, member transports.Member) error {
	return b.watch(b.Transport.Consume(ctx, sub, member))
}

func (b borrowed) watch(err error) error {
	if errors.Is(err, transports.ErrClosed) {
		b.gone()
	}
	return err
}
