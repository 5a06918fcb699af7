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
	"github.com/lanebus/lanebus/internal/safetext"
	"github.com/lanebus/lanebus/internal/sqlstore"
)

var errSegmentCount = errors.New("only Reset can change the number of segments")

// Run takes this process's part of the feed's segments and follows the source
// until ctx ends. It then finishes the batches under way, gives its segments up
// and returns nil. Run it in any number of processes: a segment has one runner
// at a time, and the others take over when it stops or dies.
//
// A failure does not end Run: it retries, and [Feed.Health] and the log say what
// is wrong. It returns an error only if Segments differs from what is stored.
func (f *Feed[Tx]) Run(ctx context.Context) error {
	host, _ := os.Hostname() // it only helps a reader
	r := &runner{core: &f.core, id: fmt.Sprintf("%s/%d/%.10s", safetext.Clip(host), os.Getpid(), rand.Text()), workers: map[int64]*worker{}}
	defer r.leave(ctx)

	ticker := time.NewTicker(sqlstore.RenewEvery(f.opts.Lease))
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

// balance renews the lease, and moves toward this runner's quota of the segments.
func (r *runner) balance(ctx context.Context) error {
	runners, err := r.store.Renew(ctx, r.name, r.id, r.opts.Lease)
	if err != nil {
		return err
	}
	stored, err := r.checkpoints(ctx)
	if err != nil {
		return err
	}
	owners := make([]sqlstore.Owner, len(stored))
	for i, c := range stored {
		owners[i] = r.ownerOf(c)
	}
	keep, _ := sqlstore.Balance(owners, slices.Index(runners, r.id), len(runners), func(shard int) bool {
		if err != nil {
			return false
		}
		lease, failure := r.store.Take(ctx, stored[shard].FeedLease, r.id)
		if failure == nil {
			r.start(ctx, lease)
		} else if !errors.Is(failure, sqlstore.ErrFenced) {
			err = failure
		}
		return failure == nil
	})
	for i, c := range stored {
		switch {
		case keep[i]:
		case owners[i] == sqlstore.Self:
			r.workers[c.Shard].stop()
		case owners[i] == sqlstore.Nobody && c.Runner == r.id && err == nil:
			_ = r.store.Release(ctx, c.FeedLease) // the next round tries again
		}
	}
	return err
}

// ownerOf also forgets a worker that has ended, and aborts one that has been fenced.
func (r *runner) ownerOf(c sqlstore.Checkpoint) sqlstore.Owner {
	w := r.workers[c.Shard]
	switch {
	case w == nil || w.ended.Load():
		delete(r.workers, c.Shard)
		if c.Runner == "" || c.Runner == r.id {
			return sqlstore.Nobody
		}
	case w.token == c.Token:
		return sqlstore.Self
	default:
		w.abort()
	}
	return sqlstore.Other
}

func (r *runner) checkpoints(ctx context.Context) ([]sqlstore.Checkpoint, error) {
	segments, err := r.store.Checkpoints(ctx, r.name)
	if err == nil && len(segments) == 0 {
		if err := r.store.Create(ctx, r.name, r.opts.Segments, r.opts.StartAfter); err != nil {
			return nil, err
		}
		segments, err = r.store.Checkpoints(ctx, r.name)
	}
	if err == nil && len(segments) != r.opts.Segments {
		return nil, fmt.Errorf("field Segments is %d and the database has %d: %w", r.opts.Segments, len(segments), errSegmentCount)
	}
	return segments, err
}

func (r *runner) start(ctx context.Context, lease sqlstore.FeedLease) {
	working, abort := context.WithCancel(context.WithoutCancel(ctx))
	w := &worker{core: r.core, lease: lease, token: lease.Token, abort: abort, stopping: make(chan struct{})}
	w.log = r.log.With("segment", lease.Shard)
	w.stop = sync.OnceFunc(func() { close(w.stopping) })
	r.workers[lease.Shard] = w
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
