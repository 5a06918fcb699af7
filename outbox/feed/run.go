package feed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/lanebus/lanebus/internal/attempt"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox/feed/internal/checkpoints"
)

const (
	heartbeatsPerLease = 5
	maxHeartbeatGap    = time.Second
)

var errSegmentCount = errors.New("only Reset can change the number of segments")

// Run takes this process's share of the feed's segments and follows the source
// until ctx ends. It then finishes the batches in hand, gives its segments up
// and returns nil. Run it in any number of processes: a segment has one runner
// at a time, and the others take over when it stops or dies.
//
// A failure does not end Run: it retries, and [Feed.Health] and the log say what
// is wrong. It returns an error only if Segments differs from what is stored.
func (f *Feed[Tx]) Run(ctx context.Context) error {
	host, _ := os.Hostname() // it only helps a reader
	r := &runner{core: &f.core, id: fmt.Sprintf("%s/%d/%.10s", describe(host), os.Getpid(), rand.Text()), workers: map[int64]*worker{}}
	defer r.leave(ctx)

	ticker := time.NewTicker(min(f.opts.Lease/heartbeatsPerLease, maxHeartbeatGap))
	defer ticker.Stop()
	for failing := false; ; {
		err := r.balance(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errSegmentCount):
			return f.failed("run", err)
		case err != nil && !failing:
			f.log.Warn("feed: the checkpoints cannot be reached", "error", err)
		case err == nil && failing:
			f.log.Info("feed: the checkpoints can be reached again")
		}
		failing = err != nil
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// runner is one call of [Feed.Run]. Leases only decide who should work; what
// makes it safe is that the database checks each checkpoint's token.
type runner struct {
	*core
	id      string
	workers map[int64]*worker
	active  sync.WaitGroup
}

// balance renews the lease, and moves toward this runner's share of the segments.
func (r *runner) balance(ctx context.Context) error {
	runners, err := r.store.Heartbeat(ctx, r.name, r.id, r.opts.Lease)
	if err != nil {
		return err
	}
	segments, err := r.segments(ctx)
	if err != nil {
		return err
	}
	room := share(len(segments), len(runners), slices.Index(runners, r.id))
	var free []checkpoints.Hold
	for _, g := range segments {
		w := r.workers[g.Segment]
		if w != nil && w.ended.Load() {
			delete(r.workers, g.Segment)
			w = nil
		}
		switch {
		case w == nil && (g.Runner == "" || g.Runner == r.id):
			free = append(free, g.Hold)
		case w == nil:
		case w.token != g.Token:
			w.abort()
		case room > 0:
			room--
		default:
			w.stop()
		}
	}
	for _, seen := range free {
		if room == 0 {
			if segments[seen.Segment].Runner == r.id {
				_ = r.store.Release(ctx, seen) // the next round tries again
			}
			continue
		}
		switch hold, err := r.store.Take(ctx, seen, r.id); {
		case err == nil:
			r.start(ctx, hold)
			room--
		case !errors.Is(err, checkpoints.ErrFenced):
			return err
		}
	}
	return nil
}

// share gives what is left over to the oldest runners, so that a newcomer does
// not take a publisher's only segment.
func share(segments, runners, rank int) int {
	if rank < 0 {
		return 0
	}
	if rank < segments%runners {
		return segments/runners + 1
	}
	return segments / runners
}

func (r *runner) segments(ctx context.Context) ([]checkpoints.Segment, error) {
	segments, err := r.store.Segments(ctx, r.name)
	if err == nil && len(segments) == 0 {
		if err := r.store.Create(ctx, r.name, r.opts.Segments, r.opts.StartAfter); err != nil {
			return nil, err
		}
		segments, err = r.store.Segments(ctx, r.name)
	}
	if err == nil && len(segments) != r.opts.Segments {
		return nil, fmt.Errorf("field Segments is %d and the database has %d: %w", r.opts.Segments, len(segments), errSegmentCount)
	}
	return segments, err
}

func (r *runner) start(ctx context.Context, hold checkpoints.Hold) {
	working, abort := context.WithCancel(context.WithoutCancel(ctx))
	w := &worker{core: r.core, hold: hold, token: hold.Token, abort: abort, stopping: make(chan struct{})}
	w.log = r.log.With("segment", hold.Segment)
	w.stop = sync.OnceFunc(func() { close(w.stopping) })
	r.workers[hold.Segment] = w
	r.active.Go(func() { w.run(attempt.WithStopping(working, w.stopping)) })
	r.active.Go(func() { w.limitDrain(working) })
}

func (r *runner) leave(ctx context.Context) {
	for _, w := range r.workers {
		w.stop()
	}
	r.active.Wait()
	ctx, cancel := database.RollbackContext(ctx)
	defer cancel()
	if err := r.store.Leave(ctx, r.name, r.id); err != nil {
		r.log.Warn("feed: others must wait for this process's lease to end", "error", err)
	}
}
