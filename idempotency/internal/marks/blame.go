package marks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency/internal/call"
	"github.com/lanebus/lanebus/internal/attempt"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/writegate"
)

const (
	probeTimeout = 5 * time.Second

	// A small write can fit into the free part of a page when the disk is full,
	// so the probe for space takes new pages.
	probeBytes   = 64 << 10
	probeNewFile = `CREATE TEMPORARY TABLE lanebus_probe ON COMMIT DROP AS SELECT generate_series(1, 30000)`

	// An attempt counts as crowded out if the pool's waits come to a tenth of it.
	crowdedShare = 10
)

// try is one run of a handler.
type try struct {
	message string
	began   time.Time
	usage   writegate.Usage // when it began

	// alone says that no other handler of the pool ran, and newest was then the
	// table's newest record, which shows whether one of another process did.
	alone  bool
	newest int64
}

// blame makes err [handler.Unavailable] unless the message caused it. ending is
// the result of the commit or the rollback. A handler's error alone cannot
// tell: it may hide its cause, or be a network error from somewhere else.
func (s *Store) blame(ctx context.Context, t try, err, ending error) error {
	defer attempt.Pause(ctx)() // or a slow probe would look like a handler that ignores its timeout
	cause, code := database.CauseOf(s.db.Dialect(), err)
	interrupted := ctx.Err() != nil || cancelled(err)
	// A commit also fails on a sound connection, over a deferred trigger or a full
	// disk. PgBouncer reports a lost server as a protocol violation.
	answered := errors.Is(err, ending) && cause != database.CauseStatement && cause != database.CauseOutage && code != "08P01"
	lost := s.db.Dialect() == database.Postgres && database.IsDown(ending) && !answered && !interrupted

	switch {
	case database.IsRefusal(err):
		s.gate.Refused()
		return handler.Unavailable(err)
	case cause == database.CauseIdle:
		return s.judge(ctx, t, failure{cause: cause}, err)
	case lost:
		// The code is left out, since a driver reports the same loss in several ways.
		return s.judge(ctx, t, failure{cause: database.CauseEither}, err)
	case cause == database.CauseOutage: // of another connection than ours
		return handler.Unavailable(err)
	case cause != database.CauseStatement && cause != database.CauseLimit:
		return s.judge(ctx, t, failure{cause, code}, err)
	case interrupted && !t.alone && s.crowded(t):
		s.suspects.runAloneNext(t.message)
		return handler.Unavailable(fmt.Errorf("idempotency: the handler timed out while the pool had no free connection: %w", err))
	case cause == database.CauseStatement && (ending == nil || s.db.Dialect() == database.SQLite):
	case !s.well(ctx, cause):
		return handler.Unavailable(err)
	}
	// Drivers close a connection whose statement is cancelled. That must use an
	// attempt, or a message that is always too slow is retried for ever.
	s.suspects.forget(t.message)
	if interrupted && s.crowded(t) {
		return fmt.Errorf("%w (the pool, of %d, had no free connection meanwhile)", err, t.usage.Limit)
	}
	return err
}

// judge decides on a failure that the message may or may not have caused.
func (s *Store) judge(ctx context.Context, t try, f failure, err error) error {
	switch {
	case f.cause == database.CauseConflict && (!t.alone || s.newestRecord(ctx) != t.newest):
		s.suspects.conflicted(t.message)
	case !s.well(ctx, f.cause):
		s.suspects.forget(t.message)
	case s.suspects.failed(t.message, f):
		if outcome, _ := handler.OutcomeOf(err); outcome == handler.OutcomeIgnored {
			return handler.RetryAfter(0, err) // it took a failure for an answer
		}
		return err
	}
	return handler.Unavailable(err)
}

func (s *Store) crowded(t try) bool {
	now := s.gate.Usage()
	return now.Limit > 0 && (now.GaveUp > t.usage.GaveUp || now.Waited-t.usage.Waited > time.Since(t.began)/crowdedShare)
}

// cancelled goes by the words, which survive a handler's %v.
func cancelled(err error) bool {
	text := fmt.Sprint(err)
	return strings.Contains(text, context.DeadlineExceeded.Error()) || strings.Contains(text, context.Canceled.Error()) ||
		strings.Contains(text, "canceling statement")
}

// well reports whether the database commits a write that owes nothing to the message.
func (s *Store) well(ctx context.Context, cause database.Cause) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	key, holder := "probe:"+rand.Text(), "probe"
	switch {
	case cause != database.CauseSpace:
	case s.db.Dialect() == database.SQLite:
		holder = strings.Repeat("x", probeBytes)
	default:
		if _, err := s.db.Exec(ctx, probeNewFile); err != nil && !database.IsDenied(err) {
			return false
		}
	}
	return database.InTx(ctx, s.db, func(tx database.Tx) error {
		_, err := tx.Exec(ctx, s.sql.acquire, key, holder, int64(0), int64(0))
		if err == nil {
			_, err = tx.Exec(ctx, s.sql.release, key, holder)
		}
		return err
	}) == nil
}

// newestRecord changes when any process commits a message. It is 0 if unknown.
func (s *Store) newestRecord(ctx context.Context) int64 {
	ctx, cancel := call.Within(ctx, probeTimeout)
	defer cancel()
	newest, _ := database.Value[int64](ctx, s.db, s.sql.newest) // the probe notices a database that is down
	return newest
}
