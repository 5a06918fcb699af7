package marks

import (
	"context"

	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/internal/call"
	"github.com/lanebus/lanebus/internal/database"
)

// Acquire implements [idempotency.ClaimStore].
func (s *Store) Acquire(ctx context.Context, c idempotency.Claim) (done bool, err error) {
	if s.gate.Usage().Exhausted() {
		var abort context.CancelFunc
		ctx, abort = context.WithCancel(ctx)
		defer abort()
		defer call.OnStopping(ctx, abort)()
	}
	taken, err := s.db.Exec(ctx, s.sql.acquire, string(c.Key), c.Token, c.Lease.Microseconds(), s.retention.Microseconds())
	if err != nil || taken > 0 {
		return false, err
	}
	done, err = database.Value[bool](ctx, s.db, s.sql.isDone, string(c.Key))
	if err == nil && !done {
		return false, idempotency.ErrBusy
	}
	return done, err
}

// Renew implements [idempotency.ClaimStore].
func (s *Store) Renew(ctx context.Context, c idempotency.Claim) error {
	return stillHeld(s.db.Exec(ctx, s.sql.renew, string(c.Key), c.Token, c.Lease.Microseconds(), s.retention.Microseconds()))
}

// Complete implements [idempotency.ClaimStore].
func (s *Store) Complete(ctx context.Context, c idempotency.Claim) error {
	err := stillHeld(s.db.Exec(ctx, s.sql.complete, string(c.Key), c.Token, s.retention.Microseconds()))
	if err == nil {
		s.sweepIfDue(ctx)
	}
	return err
}

// Release implements [idempotency.ClaimStore].
func (s *Store) Release(ctx context.Context, c idempotency.Claim) error {
	_, err := s.db.Exec(ctx, s.sql.release, string(c.Key), c.Token)
	return err
}

func stillHeld(changed int64, err error) error {
	if err == nil && changed == 0 {
		return idempotency.ErrClaimLost
	}
	return err
}
