package idempotency

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrBusy says that another copy of the message holds the claim.
	ErrBusy = errors.New("another copy of the message is being handled")

	// ErrClaimLost says that a claim's lease ended, so another copy may be
	// running. It is the cause with which the handler's context is cancelled.
	ErrClaimLost = errors.New("the claim on the message was lost")
)

// Claim is one holder's right to handle one message.
type Claim struct {
	Key Key

	// Token tells this holder from every other.
	Token string

	// Lease is how long the claim lasts from each Acquire or Renew.
	Lease time.Duration
}

// ClaimStore keeps the claims of [Middleware]. Each method is atomic, and none
// waits for another holder.
type ClaimStore interface {
	// Acquire takes the key if it is free, its lease has ended or c holds it
	// already. It reports done if the key was completed, and returns [ErrBusy]
	// if another token holds it.
	Acquire(ctx context.Context, c Claim) (done bool, err error)

	// Renew starts the lease afresh, and Complete marks the key as done. Both
	// return [ErrClaimLost] unless c holds the key.
	Renew(ctx context.Context, c Claim) error
	Complete(ctx context.Context, c Claim) error

	// Release frees the key if c holds it, and otherwise does nothing.
	Release(ctx context.Context, c Claim) error
}
