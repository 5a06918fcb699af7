package marks

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/internal/database"
)

const (
	// markPatience turns the wait for a frozen twin or a silent database into a
	// retry, which the bus reports.
	markPatience = 15 * time.Second

	pingTimeout = 5 * time.Second
)

// Rollback rolls a transaction back and, unlike [database.Tx], says whether
// that worked: it is the one sure sign that a handler's connection was alive.
type Rollback func(context.Context, database.Tx) error

// Once implements [idempotency.TxStore].
func (s *Store) Once(ctx context.Context, key idempotency.Key, rollback Rollback, work func(database.Tx) error) error {
	marked, err := s.once(ctx, key, rollback, work)
	if marked {
		s.sweepIfDue(ctx)
	}
	return err
}

func (s *Store) once(ctx context.Context, key idempotency.Key, rollback Rollback, work func(database.Tx) error) (marked bool, err error) {
	if err := s.gate.Enter(ctx); err != nil {
		return false, unavailable("wait for the write lock", err)
	}
	defer s.gate.Leave()
	tx, err := s.db.BeginAtDefault(ctx)
	if err != nil {
		return false, unavailable("begin", err)
	}
	defer tx.Rollback(ctx)

	if fresh, err := s.mark(ctx, tx, key); err != nil || !fresh {
		return false, err
	}
	if err := work(tx); err != nil {
		undo, cancel := database.RollbackContext(ctx)
		defer cancel()
		return false, s.blame(ctx, err, rollback(undo, tx))
	}
	if err := tx.Commit(ctx); err != nil {
		return false, s.blame(ctx, fmt.Errorf("idempotency: commit: %w", err), err)
	}
	return key != "", nil
}

// mark waits for a twin's transaction to end, as the primary key makes it.
func (s *Store) mark(ctx context.Context, tx database.Tx, key idempotency.Key) (fresh bool, err error) {
	if key == "" {
		return true, nil
	}
	bounded, cancel := context.WithTimeout(ctx, markPatience)
	defer cancel()
	inserted, err := tx.Exec(bounded, s.sql.mark, string(key), s.retention.Microseconds())
	switch {
	case err == nil:
		return inserted > 0, nil
	case bounded.Err() != nil:
		return false, unavailable("another copy of the message is being handled, or the database is silent", err)
	default:
		return false, unavailable("write the mark", err)
	}
}

// blame makes err [handler.Unavailable] if the database caused it. ending is
// the result of the commit or the rollback. A handler's error alone cannot
// tell: it may hide its cause, or be a network error from somewhere else.
func (s *Store) blame(ctx context.Context, err, ending error) error {
	switch {
	case database.FromServer(s.db.Dialect(), err) && (database.IsDown(err) || database.IsConflict(err)):
	case ending == nil:
		return err
	case database.IsDown(ending) && ctx.Err() == nil && !cancelled(err):
	case s.answers(ctx):
		// Drivers close a connection whose statement is cancelled. That must
		// use an attempt, or a message that is always too slow is retried for ever.
		return err
	}
	return handler.Unavailable(err)
}

// cancelled goes by the words, which survive a handler's %v.
func cancelled(err error) bool {
	text := fmt.Sprint(err)
	return strings.Contains(text, context.DeadlineExceeded.Error()) || strings.Contains(text, context.Canceled.Error()) ||
		strings.Contains(text, "canceling statement")
}

func (s *Store) answers(ctx context.Context) bool {
	if s.db.Dialect() == database.SQLite {
		return true // it has no connection to lose
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	_, err := s.db.Exec(ctx, "SELECT 1")
	return err == nil
}

func unavailable(step string, err error) error {
	return handler.Unavailable(fmt.Errorf("idempotency: %s: %w", step, err))
}
