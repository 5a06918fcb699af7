package watermill

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/transports"
)

// maxCalls bounds the calls into the backend, those given up on included.
const maxCalls = 256

var errClosed = fmt.Errorf("watermill: %w", transports.ErrClosed)

// Backend states what a Pub/Sub does as you have configured it, which
// Watermill's interfaces cannot tell. The transport refuses, with
// [errors.ErrUnsupported], whatever would rest on something not stated.
type Backend struct {
	// Confirms states that Publish returns nil only once the message is stored.
	// It is required. watermill-amqp needs Publish.ConfirmDelivery for it.
	Confirms bool

	// Ordered states that a key's messages are delivered in stored order, and to
	// one process at a time. Without it, subscriptions must be Unordered.
	Ordered bool

	// History states that messages are kept with no subscriber, and that a new
	// subscriber starts at the oldest. Without it, a topic must either have a
	// subscription on this bus or set AllowNoSubscribers, since nothing would
	// report a dropped message.
	History bool
}

// SubscriberFunc returns a Subscriber for one subscription. Its consumer group
// or queue must be named after sub.Group(), so that each subscription gets every
// message and the processes that share one share them.
//
// The transport closes what it is given. A [message.SubscribeInitializer] must
// be new each time, because closing it is how its progress gets recorded. Any
// other, such as a GoChannel, may be shared: it stays subscribed from the
// declaration until the transport is closed.
type SubscriberFunc func(sub transports.Subscription) (message.Subscriber, error)

// Transport is a Watermill Pub/Sub as a [transports.Transport]; give it to bus.New.
type Transport struct {
	publisher     message.Publisher
	newSubscriber SubscriberFunc
	backend       Backend

	life  context.Context //nolint:containedctx // ends at Close; subscriptions outlive the calls that open them
	end   context.CancelFunc
	slots chan struct{}
	calls sync.WaitGroup

	mu         sync.Mutex
	consumers  map[consumerKey]*consumer
	subscribed map[string]bool // by topic
	open       map[*tracked]struct{}

	closeOnce sync.Once
	closeErr  error
}

// New mounts a Pub/Sub. publisher also stores the dead letters, and is closed
// with the transport. newSubscriber is nil in a service that only publishes.
func New(publisher message.Publisher, newSubscriber SubscriberFunc, backend Backend) (*Transport, error) {
	if publisher == nil {
		return nil, errors.New("watermill: the publisher is nil")
	}
	if !backend.Confirms {
		return nil, unsupported("a publisher that does not wait for the backend loses messages and dead letters: make it wait, and set Backend.Confirms")
	}
	t := &Transport{
		publisher: publisher, newSubscriber: newSubscriber, backend: backend,
		slots:     make(chan struct{}, maxCalls),
		consumers: map[consumerKey]*consumer{}, subscribed: map[string]bool{}, open: map[*tracked]struct{}{},
	}
	t.life, t.end = context.WithCancel(context.Background())
	return t, nil
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("watermill: %w: %w", errors.ErrUnsupported, fmt.Errorf(format, args...))
}

func checkTopicConfig(topic string, config transports.TopicConfig) error {
	if config != (transports.TopicConfig{AllowNoSubscribers: config.AllowNoSubscribers}) {
		return unsupported("topic %q declares partitions, retention, compaction, a partitioner or an exchange, which only the backend's own configuration can set", topic)
	}
	return nil
}

// call runs f, which may block whatever its context does, and stops waiting for
// it when ctx ends or the transport closes. began reports whether f was started.
func (t *Transport) call(ctx context.Context, f func() error) (began bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	select {
	case t.slots <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	case <-t.life.Done():
		return false, errClosed
	}
	result := make(chan error, 1)
	t.mu.Lock()
	if t.life.Err() != nil {
		t.mu.Unlock()
		<-t.slots
		return false, errClosed
	}
	t.calls.Go(func() {
		defer func() { <-t.slots }()
		result <- guarded(f)
	})
	t.mu.Unlock()
	select {
	case err := <-result:
		return true, err
	case <-ctx.Done():
		return true, ctx.Err()
	case <-t.life.Done():
		return true, errClosed
	}
}

// guarded keeps a backend's panic, on a goroutine that the caller cannot guard,
// from ending the process.
func guarded(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("watermill: the backend panicked: %v", value)
		}
	}()
	return f()
}

// tracked is a subscriber that Close will close, unless release does first.
type tracked struct{ message.Subscriber }

func (t *Transport) subscriberFor(sub transports.Subscription) (*tracked, error) {
	subscriber, err := t.newSubscriber(sub)
	if err != nil {
		return nil, fmt.Errorf("watermill: new subscriber: %w", err)
	}
	if subscriber == nil {
		return nil, errors.New("watermill: the SubscriberFunc returned nil")
	}
	s := &tracked{subscriber}
	t.mu.Lock()
	closed := t.life.Err() != nil
	if !closed {
		t.open[s] = struct{}{}
	}
	t.mu.Unlock()
	if closed {
		return nil, errors.Join(errClosed, s.Close())
	}
	return s, nil
}

func (t *Transport) release(s *tracked) error {
	t.mu.Lock()
	_, open := t.open[s]
	delete(t.open, s)
	t.mu.Unlock()
	if !open {
		return nil
	}
	if err := s.Close(); err != nil {
		return fmt.Errorf("watermill: close the subscriber: %w", err)
	}
	return nil
}

// Close closes the subscribers and the publisher. It gives up on a backend
// that takes longer than [transports.SettleTimeout].
func (t *Transport) Close() error {
	t.closeOnce.Do(func() {
		t.mu.Lock()
		t.end()
		subscribers := t.open
		t.open = nil
		t.mu.Unlock()

		result := make(chan error, 1)
		go func() {
			var faults []error
			for s := range subscribers {
				faults = append(faults, guarded(s.Close))
			}
			faults = append(faults, guarded(t.publisher.Close))
			t.calls.Wait()
			result <- errors.Join(faults...)
		}()
		select {
		case err := <-result:
			if err != nil {
				t.closeErr = fmt.Errorf("watermill: %w", err)
			}
		case <-time.After(transports.SettleTimeout):
			t.closeErr = fmt.Errorf("watermill: the backend did not close within %v", transports.SettleTimeout)
		}
	})
	return t.closeErr
}
