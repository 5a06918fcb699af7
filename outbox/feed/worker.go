package feed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/internal/attempt"
	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/internal/safetext"
	"github.com/lanebus/lanebus/internal/sqlstore"
)

var retryPace = backoff.Policy{Min: 50 * time.Millisecond, Max: 5 * time.Second}

// follower works on from the worker's checkpoint until it fails or must stop.
type follower func(context.Context) error

// worker runs one segment for as long as one lease lasts.
type worker struct {
	*core
	token    string
	stop     func() // finish the batch under way
	abort    func() // drop it
	stopping chan struct{}
	ended    atomic.Bool

	log     *slog.Logger
	lease   sqlstore.FeedLease
	trouble string
}

func (w *worker) run(ctx context.Context) {
	defer w.ended.Store(true)
	defer w.abort()
	w.log.Debug("feed: took a segment", "position", w.lease.Position)
	w.checkHead(ctx)

	follow := w.follow(w)
	for failures := 1; ; failures++ {
		before := w.lease.Position
		err := follow(ctx)
		if err == nil || errors.Is(err, attempt.ErrStopping) {
			_ = w.store.Release(ctx, w.lease) // or else the runner does
			return
		}
		if ctx.Err() != nil || errors.Is(err, sqlstore.ErrFenced) || errors.Is(w.report(ctx, err), sqlstore.ErrFenced) {
			w.log.Info("feed: gave up a segment in the middle of its work", "position", w.lease.Position)
			return
		}
		if w.lease.Position > before {
			failures = 1
		}
		select {
		case <-time.After(retryPace.Delay(failures)):
		case <-w.stopping:
			return
		case <-ctx.Done():
			return
		}
	}
}

// limitDrain aborts a batch that is still running one lease after the stop.
func (w *worker) limitDrain(ctx context.Context) {
	select {
	case <-w.stopping:
	case <-ctx.Done():
	}
	select {
	case <-time.After(w.opts.Lease):
		w.abort()
	case <-ctx.Done():
	}
}

func (w *worker) mustStop() bool {
	select {
	case <-w.stopping:
		return true
	default:
		return false
	}
}

// checkHead only warns, because deleting old events can have the same look.
func (w *worker) checkHead(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, sqlstore.FeedTimeout)
	defer cancel()
	var head int64
	err := w.shielded(func() (err error) {
		head, err = w.head(ctx)
		return err
	})
	if err == nil && head < w.lease.Position {
		w.log.Warn("feed: the checkpoint is past the newest event; if the event store was replaced, reset the feed",
			"position", w.lease.Position, "head", head)
	}
}

// report tells the log, and through the database every other process, what is
// wrong. A nil err says that nothing is.
func (w *worker) report(ctx context.Context, err error) error {
	trouble := ""
	if err != nil {
		trouble = safetext.Clip(fmt.Sprint(err))
	}
	switch {
	case trouble == "" && w.trouble == "":
		return nil
	case trouble == "":
		w.log.Info("feed: moving again", "position", w.lease.Position)
	case trouble != w.trouble:
		w.log.Warn("feed: held up, and retrying", "position", w.lease.Position, "error", trouble)
	}
	err = w.store.Report(ctx, w.lease, trouble)
	if err == nil || trouble != "" {
		w.trouble = trouble
	}
	return err
}

// shielded runs users' code, and makes its panic an error.
func (w *worker) shielded(call func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
			w.log.Error("feed: a callback panicked", "error", safetext.Clip(err.Error()), "stack", string(debug.Stack()))
		}
	}()
	return call()
}
