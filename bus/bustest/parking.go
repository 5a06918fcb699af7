package bustest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/transports"
)

// ParkingHandle makes the test bus a store in memory: subscribe with Parking: b.
// Package admin lists, retries, skips and erases its keys, and [Bus.Wait] waits
// for what follows. A failing key is also tried by itself, at the real intervals.
func (b *Bus) ParkingHandle() bus.ParkingHandle {
	return bus.ParkingHandle(parking.NewHandle(&b.store))
}

type store struct {
	memory parking.Memory

	mu   sync.Mutex
	lots map[parking.Subscription]*lot
}

func (s *store) Lot(sub parking.Subscription) parking.Lot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lots == nil {
		s.lots = map[parking.Subscription]*lot{}
	}
	if s.lots[sub] == nil {
		s.lots[sub] = &lot{Lot: s.memory.Lot(sub), onDue: func() {}, retried: map[string]bool{}}
	}
	return s.lots[sub]
}

// lot acts on an operator's word at once, where a database is polled for it.
type lot struct {
	parking.Lot

	mu      sync.Mutex
	onDue   func()
	retried map[string]bool // during a try, whose failure must not put the next one off
}

// OnDue implements [parking.Notifier].
func (l *lot) OnDue(notify func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onDue = notify
}

func (l *lot) Wake(ctx context.Context, key string) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.onDue()
	k, _, err := l.Find(ctx, key)
	if err != nil {
		return false, err
	}
	l.retried[key] = k.Leased && k.Reason == parking.ReasonFailing
	return l.Lot.Wake(ctx, key)
}

func (l *lot) WakeAll(ctx context.Context, fatal bool) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.onDue()
	keys, err := l.List(ctx, "", math.MaxInt)
	if err != nil {
		return 0, err
	}
	for _, k := range keys {
		l.retried[k.Key] = k.Leased && k.Reason == parking.ReasonFailing
	}
	return l.Lot.WakeAll(ctx, fatal)
}

func (l *lot) Sync(ctx context.Context, steps []parking.Step, lease time.Duration) ([]parking.Synced, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	steps = slices.Clone(steps)
	for i, step := range steps {
		if step.Release != nil {
			if l.retried[step.Key] {
				// It has been due since the retry, so a Wait that began after that covers it.
				k, _, err := l.Find(ctx, step.Key)
				if err != nil {
					return nil, err
				}
				steps[i].Release = &parking.Rest{State: step.Release.State, Delay: time.Until(k.Due)}
			}
			delete(l.retried, step.Key)
			defer l.onDue()
		}
	}
	return l.Lot.Sync(ctx, steps, lease)
}

var errKeysDrain = errors.New("parked messages wait")

// parkedKeysRest returns [errKeysDrain] while a key is busy, or has a try that was
// due by since. Later tries do not count, or a failing key would never rest.
func (b *Bus) parkedKeysRest(ctx context.Context, since time.Time) error {
	for _, s := range b.Stats() {
		own := b.Parking(s.Topic, s.Subscription)
		if own == nil {
			continue
		}
		spec := parking.SubscriptionOf(transports.Subscription{Topic: s.Topic, Name: s.Subscription, GroupID: s.GroupID, Queue: s.Queue})
		// Wait's deadline must not turn the reason into a bare timeout.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), b.timeout)
		keys, err := parking.Handle(own.ParkingHandle()).Store().Lot(spec).List(ctx, "", math.MaxInt32)
		cancel()
		if err != nil {
			return err
		}
		for _, k := range keys {
			if k.Reason == parking.ReasonBusy || k.Reason == parking.ReasonFailing && !k.Due.After(since) {
				return fmt.Errorf("%d %w under %s key %q, in subscription %q of %q", k.Messages, errKeysDrain, k.Reason, k.Key, s.Subscription, s.Topic)
			}
		}
	}
	return nil
}
