package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/internal/dispatch"
	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/internal/parking"
)

const (
	// seizeTime is also how long members leave a key alone after an operator asked for it.
	seizeTime = 10 * time.Second

	// skipTime outlasts the write of a dead letter.
	skipTime = dispatch.DeadLetterTimeout + sideTimeout

	// sideTimeout bounds a call that is not what the caller asked for, or that outlives its context.
	sideTimeout = 5 * time.Second
)

var seizePoll = backoff.Policy{Min: 5 * time.Millisecond, Max: 250 * time.Millisecond}

// ErrChanged refuses to skip a message that is no longer its key's first.
var ErrChanged = errors.New("the message is not the key's first, so nothing was skipped")

var errLeaseLost = errors.New("the key's lease ran out, and another took it")

// RetryParked has a failing or fatal key tried now, by a running member within
// about a second. It does not wait for the result. It waits up to 5 s for a try
// that is already running; if that one fails later, the key keeps its interval.
func RetryParked(ctx context.Context, b *bus.Bus, store bus.ParkingStore, sub Subscription, key string) error {
	return onLot(b, store, sub, "retry a parked key of", func(l *lot) error {
		before, err := l.find(ctx, key)
		if err == nil {
			_, err = l.Wake(ctx, key)
		}
		// The test bus's store remembers a retry by itself.
		if _, remembers := l.Lot.(parking.Notifier); err != nil || remembers || !before.Leased || before.Reason != parking.ReasonFailing {
			return err
		}
		return l.wakeAfterTry(ctx, &before)
	})
}

// wakeAfterTry wakes a key again, since the failure of a running try sets a new time for the next.
func (l *lot) wakeAfterTry(ctx context.Context, before *parking.Key) error {
	waiting, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	for polls := 1; seizePoll.Wait(waiting, polls); polls++ {
		k, found, err := l.Find(ctx, before.Key)
		if err != nil || !found || k.Reason != parking.ReasonFailing {
			return err
		}
		if !k.Leased || k.Trials != before.Trials {
			_, err = l.Wake(ctx, before.Key)
			return err
		}
	}
	return nil
}

// RetryAllParked is [RetryParked] for every failing and every fatal key, but it
// waits for no running try. It returns their number.
func RetryAllParked(ctx context.Context, b *bus.Bus, store bus.ParkingStore, sub Subscription) (retried int, err error) {
	err = onLot(b, store, sub, "retry parked keys of", func(l *lot) error {
		if retried, err = l.WakeAll(ctx, true); err == nil && retried == 0 {
			return l.checkNames(ctx)
		}
		return err
	})
	return retried, err
}

// SkipParked moves a parked key's first message to the dead letters, and lets
// the rest run. It waits for a running handler of the key to return.
//
// It skips exactly shown, which came from [ParkedMessages], or fails with
// [ErrChanged]. Nil means the message that is first at the call. After an error
// or a kill the message is still parked, or a dead letter, or both.
func SkipParked(ctx context.Context, b *bus.Bus, store bus.ParkingStore, sub Subscription, key string, shown *ParkedMessage) error {
	return onLot(b, store, sub, "skip a parked message of", func(l *lot) error {
		if b == nil {
			return fmt.Errorf("%w: the bus is nil, and the dead letter needs one", bus.ErrInvalid)
		}
		first, err := l.Read(ctx, key, parking.Range{Count: 1, Bytes: 1})
		switch {
		case err != nil:
			return err
		case len(first) == 0:
			return l.notParked(ctx, key)
		case shown != nil && (shown.seq != first[0].Seq || shown.digest != first[0].Digest):
			return ErrChanged
		}
		// The wrong broker would take the letter too, and nobody would look there.
		if err := l.askBroker(ctx); err != nil {
			return err
		}
		return l.holding(ctx, key, func(h *held) error { return h.skip(ctx, first[0]) })
	})
}

// EraseParked deletes all of a key's parked messages for good, and returns about
// how many: more may be parked while it counts. It waits for a running handler
// of the key to return. Messages still on the broker run as usual.
func EraseParked(ctx context.Context, b *bus.Bus, store bus.ParkingStore, sub Subscription, key string) (erased int64, err error) {
	err = onLot(b, store, sub, "erase a parked key of", func(l *lot) error {
		erased, err = l.erase(ctx, key)
		return err
	})
	return erased, err
}

// EraseAllParked is [EraseParked] for every key. It also deletes the records of
// attempts that crashes left, which hold keys. After an error, erased counts what
// is gone, and another call goes on with the rest.
func EraseAllParked(ctx context.Context, b *bus.Bus, store bus.ParkingStore, sub Subscription) (erased int64, err error) {
	err = onLot(b, store, sub, "erase parked keys of", func(l *lot) error {
		// Lot.Remove would not wait for running handlers.
		keys, err := l.Keys(ctx)
		if err != nil {
			return err
		}
		for _, key := range keys {
			n, err := l.erase(ctx, key)
			if erased += n; err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
		if err := l.forgetSuspects(ctx); err != nil || len(keys) > 0 {
			return err
		}
		return l.checkNames(ctx)
	})
	return erased, err
}

func (l *lot) erase(ctx context.Context, key string) (erased int64, err error) {
	err = l.holding(ctx, key, func(h *held) error {
		k, err := l.find(ctx, key)
		if err == nil {
			err = h.deleteThrough(ctx, math.MaxInt64)
		}
		if err == nil {
			erased = k.Messages
		}
		return err
	})
	return erased, err
}

func (l *lot) forgetSuspects(ctx context.Context) error {
	suspects, err := l.Suspects(ctx)
	if err != nil || len(suspects) == 0 {
		return err
	}
	digests := make([]parking.Digest, len(suspects))
	for i, s := range suspects {
		digests[i] = s.Digest
	}
	return l.Journal(ctx, nil, digests)
}

// held is a key under an operator's lease.
type held struct {
	*lot
	key   string
	token int64
	state parking.State
}

// holding calls act under the key's lease. An act that succeeds gives the lease up itself.
func (l *lot) holding(ctx context.Context, key string, act func(*held) error) error {
	h := &held{lot: l, key: key, token: parking.NewToken()}
	for polls := 1; ; polls++ {
		seized, err := l.Seize(ctx, key, h.token, seizeTime)
		switch {
		case err != nil && (polls == 1 || ctx.Err() == nil):
			return err
		case err == nil && seized.Status == parking.Gone:
			return l.notParked(ctx, key)
		case err == nil && seized.Status == parking.OK:
			h.state = seized.State
			if err = act(h); err != nil {
				h.giveBack(ctx)
			}
			return err
		case !seizePoll.Wait(ctx, polls):
			return fmt.Errorf("a handler of key %.249q has not returned, so nothing was changed: %w", key, ctx.Err())
		}
	}
}

// giveBack leaves the key as it was found. If that fails, the lease runs out.
func (h *held) giveBack(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sideTimeout)
	defer cancel()
	rest := &parking.Rest{State: h.state}
	if k, found, _ := h.Find(ctx, h.key); found {
		rest.Delay = max(time.Until(k.Due), 0)
	}
	_, _ = h.sync(ctx, parking.Step{Release: rest})
}

func (h *held) sync(ctx context.Context, step parking.Step) ([]parking.Stored, error) {
	step.Key, step.Token = h.key, h.token
	results, err := h.Sync(ctx, []parking.Step{step}, skipTime)
	if err != nil {
		return nil, err
	}
	if results[0].Status == parking.Displaced {
		return nil, errLeaseLost
	}
	return results[0].Messages, nil
}

func (h *held) deleteThrough(ctx context.Context, seq int64) error {
	_, err := h.sync(ctx, parking.Step{Done: seq, Release: &parking.Rest{State: parking.State{Reason: parking.ReasonBusy}}})
	return err
}

func (h *held) skip(ctx context.Context, want parking.Stored) error {
	first, err := h.sync(ctx, parking.Step{Read: parking.Range{Count: 1, Bytes: 1}})
	if err != nil {
		return err
	}
	if len(first) == 0 || first[0].Seq != want.Seq || first[0].Digest != want.Digest {
		return ErrChanged
	}
	_, m := h.decode(h.key, first[0])
	letter := dispatch.Letter(h.sub.wire(), &m.Delivery, m.Partition, cmp.Or(h.state.Error, "skipped by an operator"), h.state.Attempts)
	sending, cancel := context.WithTimeout(ctx, dispatch.DeadLetterTimeout)
	defer cancel()
	if err := h.b.Transport().DeadLetter(sending, h.sub.wire(), letter); err != nil {
		return fmt.Errorf("the dead letter was not confirmed, so the message is still parked: %w", err)
	}

	// An interrupt from here on would leave the message in both places.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), seizeTime)
	defer cancel()
	if err := h.deleteThrough(ctx, want.Seq); err != nil {
		return fmt.Errorf("the message is a dead letter, and may still be parked too: %w", err)
	}
	if err := h.Journal(ctx, nil, []parking.Digest{parking.DigestOf(&m.Message)}); err != nil {
		return fmt.Errorf("the message was skipped, but a redrive may park it again untried: %w", err)
	}
	return nil
}
