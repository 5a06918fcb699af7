package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/internal/database"
)

// A workload is what the faults meet: numbered messages, or the shop's orders.
type workload interface {
	// prepare comes before the workers start, and close after all else, also after an error.
	prepare(context.Context) error
	close()
	// write commits the trial's messages at its pace, and counts them as written.
	write(context.Context) error
	// progress is the query that counts those that have taken effect.
	progress() string
	// drain waits until nothing more can arrive.
	drain(context.Context) error
	// judge adds its figures to a table, and returns what was violated.
	judge(ctx context.Context, db database.Querier, table io.Writer) error
}

// A trial is one run on one broker.
type trial struct {
	settings
	*stage
	work   workload
	out    io.Writer
	began  time.Time
	plan   []fault
	direct *pool // has no faulty link

	written  atomic.Int64
	applied  atomic.Int64 // roughly: rolled-back effects count too
	injected atomic.Int64
	calm     atomic.Bool // no fault is active or to come
	// brokerDown is why a broker node did not come back. Read it after play.
	brokerDown error
}

// run keeps its logs if it fails, and says where.
func run(ctx context.Context, s settings, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "lanebus-chaos-")
	if err != nil {
		return err
	}
	playing, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	t := &trial{settings: s, stage: &stage{dir: dir, abort: abort, databaseKind: cmp.Or(s.databaseName, defaultDatabase)}, out: out}
	t.work = &numbered{trial: t, checker: checker.New()}
	if s.shop {
		t.work = &shopping{trial: t}
	}
	defer func() {
		t.work.close()
		t.close()
		if err == nil || ctx.Err() != nil {
			_ = os.RemoveAll(dir)
		} else {
			err = &failure{fmt.Errorf("%s, seed %d: %w\nthe logs are in %s", s.name(), s.seed, err, dir), dir}
		}
	}()
	fmt.Fprintf(out, "%s: seed %d, %d %s, %d faults; starting %d nodes and %s\n", s.name(), s.seed, s.messages, s.unit(), s.faults, s.nodes, t.databaseKind)
	if err := t.build(playing, s); err != nil {
		return err
	}
	if t.direct, err = databaseKinds[t.databaseKind].open(ctx, t.database.URL); err != nil {
		return err
	}
	defer t.direct.close()
	if err := t.prepare(playing); err != nil {
		return err
	}
	t.play(playing)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errors.Join(t.brokerDown, context.Cause(playing), t.judge(ctx))
}

// A failure knows where its run's logs are.
type failure struct {
	error
	dir string
}

func (t *trial) prepare(ctx context.Context) error {
	if err := t.work.prepare(ctx); err != nil {
		return err
	}
	t.plan = t.schedule(t.seed, t.faults)
	if t.script != nil {
		t.plan = t.script(t.stage)
	}
	for _, w := range t.workers() {
		if err := w.Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// play reports what goes wrong by aborting ctx.
func (t *trial) play(ctx context.Context) {
	t.began = time.Now()
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { t.watch(watching) })
	defer watcher.Wait()
	defer stopWatching()

	var load sync.WaitGroup
	load.Go(func() { t.injectAll(ctx) })
	err := t.work.write(ctx)
	load.Wait()
	if err == nil {
		err = t.work.drain(ctx)
	}
	if err != nil {
		t.abort(err)
		return
	}
	for _, w := range t.workers() {
		load.Go(w.Stop)
	}
	load.Wait()
}

// pace spreads a writer's last messages over the faults still to come, so that
// every one of them meets traffic.
func (t *trial) pace(left int) time.Duration {
	const timePerFault = 4 * time.Second
	if t.calm.Load() {
		return 0
	}
	toCome := len(t.plan) - int(t.injected.Load()) + 1
	return time.Duration(toCome) * timePerFault / time.Duration(max(left, largestBatch))
}

// injectAll lets faults overlap, but starts each only once messages have moved
// since the last: to hit a system that stands still would prove nothing.
//
// A broker node that does not come back ends the faults but not the run: only
// what the other nodes then fail to deliver is lost.
func (t *trial) injectAll(ctx context.Context) {
	defer t.calm.Store(true)
	injecting, stopInjecting := context.WithCancel(ctx)
	defer stopInjecting()
	var active sync.WaitGroup
	defer active.Wait()
	if err := t.saveFirstQueues(ctx); err != nil {
		t.abort(err)
		return
	}
	scopes := map[string]*sync.Mutex{}
	for _, f := range t.plan {
		if scopes[f.scope] == nil {
			scopes[f.scope] = new(sync.Mutex)
		}
		scope := scopes[f.scope]
		scope.Lock()
		if t.awaitProgress(injecting) != nil || sleep(injecting, f.gap) != nil {
			return
		}
		t.injected.Add(1)
		active.Go(func() {
			defer scope.Unlock()
			t.logger.Info("FAULT", "kind", f.kind, "target", f.target, "hold", f.hold)
			f.inject()
			_ = sleep(ctx, f.hold)
			switch err := f.heal(ctx); {
			case err == nil:
				t.logger.Info("HEALED", "kind", f.kind, "target", f.target)
			case f.scope == brokerScope && ctx.Err() == nil:
				t.brokerDown = fmt.Errorf("the faults ended early, as the broker did not recover from %q (%s): %w", f.kind, f.target, err)
				stopInjecting()
			default:
				t.abort(fmt.Errorf("after %q (%s): %w", f.kind, f.target, err))
			}
		})
	}
}

// saveFirstQueues keeps the faults out of the first second of RabbitMQ's queues, for which
// the broker promises nothing. A resize's queues get no such help.
func (t *trial) saveFirstQueues(ctx context.Context) error {
	if t.resizeURL == "" {
		return nil
	}
	if err := t.awaitProgress(ctx); err != nil {
		return err
	}
	return servers.SaveNewQueues(ctx, t.resizeURL)
}

func (t *trial) awaitProgress(ctx context.Context) error {
	// A slow machine cannot place orders at the faults' pace, and most would come after the last.
	share := int64(t.messages) * t.injected.Load() / int64(len(t.plan)+1)
	if err := until(ctx, func() bool { return !t.shop || t.written.Load() >= share }); err != nil {
		return err
	}
	// One look may still show what moved before the last fault.
	if err := sleep(ctx, 2*watchInterval); err != nil {
		return err
	}
	before := t.applied.Load()
	return until(ctx, func() bool {
		applied := t.applied.Load()
		return applied > before || applied >= int64(t.messages) && t.written.Load() >= int64(t.messages)
	})
}

func until(ctx context.Context, done func() bool) error {
	for !done() {
		if err := sleep(ctx, watchInterval); err != nil {
			return err
		}
	}
	return nil
}
