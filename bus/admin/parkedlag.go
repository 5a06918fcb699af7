package admin

import (
	"context"
	"time"

	"github.com/lanebus/lanebus/bus"
)

// ParkedLag is the part of a subscription's backlog that is in its store.
type ParkedLag struct {
	// Keys includes the failing and the fatal ones.
	Keys, FailingKeys, FatalKeys int64
	Messages, Bytes              int64

	// Oldest is when the oldest parked message was published, or zero.
	Oldest time.Time

	// Err says that the store could not be read. The numbers are then the last
	// that the bus knew, if any.
	Err error
}

// Age is as [PartitionLag.Age].
func (p ParkedLag) Age() (age time.Duration, known bool) {
	if !p.Oldest.IsZero() {
		age = max(time.Since(p.Oldest), 0)
	}
	return age, p.Err == nil
}

// ParkedOf sums up what a subscription has parked, and asks the broker nothing.
// b and store are as in [ParkedKeys]. A failure is in the result's Err.
func ParkedOf(ctx context.Context, b *bus.Bus, store bus.ParkingStore, sub Subscription) (parked ParkedLag) {
	err := onLot(b, store, sub, "count parked messages of", func(l *lot) error {
		u, _, err := l.Status(ctx, nil)
		if err == nil {
			parked = ParkedLag{Keys: u.Keys, FailingKeys: u.Failing, FatalKeys: u.Fatal, Messages: u.Messages, Bytes: u.Bytes, Oldest: u.Oldest}
		}
		return err
	})
	if err != nil && b != nil {
		if _, local, _ := resolve(b, sub); local != nil {
			p := local.Parking
			parked = ParkedLag{Keys: p.Keys, FailingKeys: p.FailingKeys, FatalKeys: p.FatalKeys, Messages: p.Messages, Bytes: p.Bytes, Oldest: p.Oldest}
		}
	}
	parked.Err = err
	return parked
}

// SetParked counts parked in the lag, in place of any earlier one. It is for a
// subscription of another bus. Read the lag first and [ParkedOf] after it, so
// that a message on its way to the store is not missed.
func (l *Lag) SetParked(parked ParkedLag) {
	if l.Parked != nil {
		l.Waiting -= l.Parked.Messages
	}
	l.Parked, l.Waiting = &parked, l.Waiting+parked.Messages
}

// addParked reads the stores of b's own subscriptions. It comes after every
// question to the broker, which a silent database must not keep from an answer.
func addParked(ctx context.Context, b *bus.Bus, lags []Lag) {
	ctx, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	for i := range lags {
		if local := lags[i].Local; local != nil && b.Parking(local.Topic, local.Subscription) != nil {
			lags[i].SetParked(ParkedOf(ctx, b, nil, subscriptionOf(local)))
		}
	}
}
