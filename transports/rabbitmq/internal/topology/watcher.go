package topology

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

const subjectDamaged = "the subscription is not whole on the broker"

// steadyRounds keeps sparse traffic from bringing on scans: at random, it runs dry in under a tenth of the rounds.
const steadyRounds = 4

var errLayoutChanged = errors.New("it was declared again with other settings: restart this process")

// watcher keeps a running member's subscription whole. The broker tells a
// consumer nothing when an exchange or a binding is deleted, so it has to look.
type watcher struct {
	declarer  *Declarer
	sub       transports.Subscription
	layout    Layout
	member    transports.Member
	inventory *inventory
	refusal   error // of the last repair
	swept     bool  // no retired queue is left

	rounds    chan round
	delivered *atomic.Bool // since the last round

	// Only the patrol uses these.
	refused bool // the user may not look its parts up
	flowing int  // rounds in a row with a delivery
}

// round is what the [patrol] has made of a subscription.
type round struct{ suspect, thorough bool }

// Watch reports what the declaration found, and then watches until stop.
// The caller sets delivered whenever it gets a message.
func (d *Declarer) Watch(ctx context.Context, sub transports.Subscription, l Layout, member transports.Member, delivered *atomic.Bool) (stop func()) {
	sub.Resuming = true
	w := &watcher{declarer: d, sub: sub, layout: l, member: member, inventory: d.inventoryOf(sub), rounds: make(chan round, 1), delivered: delivered}
	ctx, cancel := context.WithCancel(ctx)
	faulty := w.report()
	remove := d.addWatcher(w)
	var running sync.WaitGroup
	running.Go(func() {
		defer remove()
		for first := true; ; first = false {
			select {
			case r := <-w.rounds:
				if faulty || r.suspect {
					w.repair(ctx)
				}
				faulty = w.report()
				w.adviseOnTakeOver(ctx)
				if r.thorough || first {
					w.watchRetired(ctx)
				}
			case <-ctx.Done():
				return
			}
		}
	})
	return func() { cancel(); running.Wait() }
}

// ranDry reports, once, that a steady flow of messages has stopped, as it does when the topic is unbound.
func (w *watcher) ranDry() bool {
	if w.delivered.Swap(false) {
		w.flowing++
		return false
	}
	steady := w.flowing >= steadyRounds
	w.flowing = 0
	return steady
}

func (w *watcher) report() (faulty bool) {
	gaps, fault := w.inventory.findings.take()
	for _, partition := range gaps {
		w.member.Gap(partition, 0, 0)
	}
	if w.refusal != nil {
		fault = w.refusal
	}
	w.member.Trouble(subjectDamaged, conn.Wrap(fault))
	return fault != nil
}

// repair leaves a lost connection for the consumer to report.
func (w *watcher) repair(ctx context.Context) {
	switch l, err := w.declarer.Declare(ctx, w.sub); {
	case err == nil && l != w.layout && !l.Supersedes(w.layout):
		w.refusal = errLayoutChanged
	case err == nil || conn.IsRefusal(err):
		w.refusal = err
	}
}
