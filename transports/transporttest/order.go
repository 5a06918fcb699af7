package transporttest

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

var errNotYet = errors.New("not yet")

func retryingKeyBlocksNoOtherKey(r *rig) {
	r.topic.Partitions = 1
	handled := r.newLedger()
	b, _ := r.member(handled.after(func(_ context.Context, m handler.Message[note]) error {
		if m.Data == (note{"a", 1}) && (m.Attempt <= 2 || len(handled.of("b")) == 0) {
			return errNotYet
		}
		return nil
	}), &bus.SubscribeOptions{
		ListenerCount: 1,
		Retry:         bus.Retry{MaxAttempts: bus.Forever, Delay: time.Millisecond, MaxDelay: 5 * time.Millisecond},
	})
	r.send(b, "a", "a", "b")
	handled.wantOnceInOrder()
}

func orderHoldsAcrossRetriesAndHandOvers(r *rig) {
	r.topic.Partitions = 4
	handled := r.newLedger()
	flaky := handled.after(func(context.Context, handler.Message[note]) error {
		time.Sleep(rand.N(2 * time.Millisecond)) //nolint:gosec // stands for work
		if rand.N(10) == 0 {                     //nolint:gosec // any failures will do
			return errNotYet
		}
		return nil
	})
	opts := &bus.SubscribeOptions{ListenerCount: 8, Retry: bus.Retry{MaxAttempts: bus.Forever, Delay: 5 * time.Millisecond}}
	first, stopFirst := r.member(flaky, opts)

	// The load follows the members' pace, so that a backlog stands at every hand-over.
	publisher, keys := r.open(), numberedKeys(40)
	loading, stopLoad := context.WithCancel(r.ctx)
	var load sync.WaitGroup
	defer load.Wait()
	defer stopLoad()
	load.Go(func() {
		for seq := 1; loading.Err() == nil; {
			if seq > len(handled.of(keys[0]))+20 {
				select {
				case <-handled.changed:
				case <-loading.Done():
				}
				continue
			}
			var notes []note
			for _, key := range keys {
				notes, r.sent[key] = append(notes, note{Key: key, Seq: seq}), seq
			}
			if err := r.topic.Publish(r.ctx, publisher, notes...); err != nil {
				r.Error(err)
				return
			}
			seq++
		}
	})

	working := func(b *bus.Bus) {
		before := b.Stats()[0].Handled
		r.poll("a member to handle its share", func() bool { return b.Stats()[0].Handled >= before+50 })
	}
	working(first)
	second, stopSecond := r.member(flaky, opts)
	working(second)
	third, _ := r.member(flaky, opts)
	working(third)
	r.awaitShares(first, second, third)
	stopFirst()
	r.awaitShares(second, third)
	working(second)
	stopSecond()
	r.awaitShares(third)
	working(third)

	stopLoad()
	load.Wait()
	handled.wantOnceInOrder()
}
