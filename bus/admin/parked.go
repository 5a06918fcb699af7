package admin

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/transports"
)

const (
	keysPage     = 1000
	messagesPage = 256
	pageBytes    = 4 << 20
)

// ParkReason says why a key is parked.
type ParkReason string

const (
	// ParkedBusy is a key that drains at its handler's speed.
	ParkedBusy = ParkReason(parking.ReasonBusy)
	// ParkedFailing is a key whose first message is tried at a growing interval.
	ParkedFailing = ParkReason(parking.ReasonFailing)
	// ParkedFatal is a key whose first message kills the process. It waits for an operator.
	ParkedFatal = ParkReason(parking.ReasonFatal)
)

// ParkedKey is a key whose messages wait in the store.
type ParkedKey struct {
	Key             string
	Reason          ParkReason
	Messages, Bytes int64

	// Attempts, Error and Oldest are of its first message: how often it has
	// failed, its last failure, and when it was published.
	Attempts int
	Error    string
	Oldest   time.Time

	// NextTry is zero unless the key is failing.
	ParkedAt, NextTry time.Time

	// Running says that a member or an operator is at work on it.
	Running bool
}

// ParkedMessage is a message of a parked key.
type ParkedMessage struct {
	// Message is as its handler's middleware sees it.
	handler.Message[[]byte]

	// Properties are as in [DeadLetter]. They are read only with a bus.
	Properties map[string]string

	seq    int64
	digest parking.Digest
}

// lot is one subscription's part of a store.
type lot struct {
	parking.Lot
	sub Subscription
	b   *bus.Bus // may be nil
}

func openLot(b *bus.Bus, store bus.ParkingStore, sub Subscription) (*lot, error) {
	err := sub.wire().CheckNames()
	if b != nil {
		var local *bus.Stats
		if sub, local, err = resolve(b, sub); local != nil && store == nil {
			store = b.Parking(sub.Topic, sub.Name)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case sub.Name == "":
		return nil, fmt.Errorf("%w: a store knows a subscription by its name, which is empty", bus.ErrInvalid)
	case store == nil:
		return nil, fmt.Errorf("%w: no store was given, and the bus has no such subscription with Parking", bus.ErrInvalid)
	}
	inner := parking.Handle(store.ParkingHandle()).Store()
	if inner == nil {
		return nil, fmt.Errorf("%w: the store was not made by its constructor", bus.ErrInvalid)
	}
	return &lot{inner.Lot(parking.SubscriptionOf(sub.wire())), sub, b}, nil
}

// onLot calls act, and names the action and the subscription in its error.
func onLot(b *bus.Bus, store bus.ParkingStore, sub Subscription, action string, act func(*lot) error) error {
	l, err := openLot(b, store, sub)
	if err == nil {
		err = act(l)
	}
	if err != nil {
		return sub.failed(action, err)
	}
	return nil
}

// askBroker returns nil if the broker has the subscription, or has no way to tell.
func (l *lot) askBroker(ctx context.Context) error {
	if l.b == nil {
		return nil
	}
	reader, able := l.b.Transport().(transports.LagReader)
	if !able {
		return nil
	}
	_, err := reader.Lag(ctx, l.sub.wire())
	return err
}

// checkNames explains an empty answer, since a store cannot tell a mistyped
// name from a subscription with nothing parked. A broker that is down is no error.
func (l *lot) checkNames(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	if err := l.askBroker(ctx); errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

func (l *lot) notParked(ctx context.Context, key string) error {
	if err := l.checkNames(ctx); err != nil {
		return err
	}
	return fmt.Errorf("key %.249q is not parked: %w", key, ErrNotFound)
}

func (l *lot) find(ctx context.Context, key string) (parking.Key, error) {
	k, found, err := l.Find(ctx, key)
	if err == nil && !found {
		err = l.notParked(ctx, key)
	}
	return k, err
}

func (l *lot) decode(key string, s parking.Stored) (ParkedMessage, parking.Message) {
	var t transports.Transport
	if l.b != nil {
		t = l.b.Transport()
	}
	wire := parking.Decode(t, l.sub.Topic, key, s.Payload)
	m := ParkedMessage{Message: unpack(wire.Message), seq: s.Seq, digest: s.Digest}
	m.Subscription = l.sub.Name
	if wire.Original != nil {
		m.Properties = wire.Original.Properties()
	}
	return m, wire
}

func parkedKey(k *parking.Key) ParkedKey {
	view := ParkedKey{
		Key: k.Key, Reason: ParkReason(k.Reason), Messages: k.Messages, Bytes: k.Bytes,
		Attempts: k.Attempts, Error: k.Error, Oldest: k.Oldest, ParkedAt: k.ParkedAt, Running: k.Leased,
	}
	if k.Reason == parking.ReasonFailing {
		view.NextTry = k.Due
	}
	return view
}

// ParkedKeys yields a subscription's parked keys, in the order of their bytes.
// An error is the last thing that it yields.
//
// Here and in the other functions on parked keys, store may be nil if b has the
// subscription. b may be nil if store is not, except in [SkipParked]; a mistyped
// topic or subscription then looks like one with nothing parked.
func ParkedKeys(ctx context.Context, b *bus.Bus, store bus.ParkingStore, sub Subscription) iter.Seq2[ParkedKey, error] {
	return func(yield func(ParkedKey, error) bool) {
		err := onLot(b, store, sub, "list parked keys of", func(l *lot) error {
			for after := ""; ; {
				page, err := l.List(ctx, after, keysPage)
				if err != nil {
					return err
				}
				if len(page) == 0 && after == "" {
					return l.checkNames(ctx)
				}
				for i := range page {
					if after = page[i].Key; !yield(parkedKey(&page[i]), nil) {
						return nil
					}
				}
				if len(page) < keysPage {
					return nil
				}
			}
		})
		if err != nil {
			yield(ParkedKey{}, err)
		}
	}
}

// FindParked returns one parked key, or [ErrNotFound].
func FindParked(ctx context.Context, b *bus.Bus, store bus.ParkingStore, sub Subscription, key string) (found ParkedKey, err error) {
	err = onLot(b, store, sub, "find a parked key of", func(l *lot) error {
		k, err := l.find(ctx, key)
		found = parkedKey(&k)
		return err
	})
	return found, err
}

// ParkedMessages yields a parked key's messages in the order in which they will
// run, and leaves them in place. An error, which is [ErrNotFound] for a key that
// is not parked, is the last thing that it yields.
func ParkedMessages(ctx context.Context, b *bus.Bus, store bus.ParkingStore, sub Subscription, key string) iter.Seq2[ParkedMessage, error] {
	return func(yield func(ParkedMessage, error) bool) {
		err := onLot(b, store, sub, "read parked messages of", func(l *lot) error {
			// Most callers want the first alone.
			for next := (parking.Range{Count: 1, Bytes: pageBytes}); ; next.Count = messagesPage {
				page, err := l.Read(ctx, key, next)
				if err == nil && len(page) == 0 && next.After == 0 {
					err = l.notParked(ctx, key)
				}
				if err != nil || len(page) == 0 {
					return err
				}
				for _, stored := range page {
					next.After = stored.Seq
					if m, _ := l.decode(key, stored); !yield(m, nil) {
						return nil
					}
				}
			}
		})
		if err != nil {
			yield(ParkedMessage{}, err)
		}
	}
}
