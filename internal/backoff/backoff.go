// Package backoff computes retry delays.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy doubles a delay from Min up to Max.
type Policy struct{ Min, Max time.Duration }

// Reconnect is the pace at which a lost connection is tried again.
var Reconnect = Policy{Min: 100 * time.Millisecond, Max: 3 * time.Second}

// Delay returns the wait after the given number of failures in a row, from 1.
// It varies by a fifth either way, so that many waiters spread out, and never
// exceeds Max.
func (p Policy) Delay(failures int) time.Duration {
	d := min(p.Min, p.Max)
	for ; failures > 1 && d > 0 && d < p.Max; failures-- {
		d += min(d, p.Max-d)
	}
	spread := d / 5
	if spread <= 0 {
		return d
	}
	return d - spread + rand.N(spread+min(spread, p.Max-d)+1) //nolint:gosec // jitter is no secret
}

// Wait sleeps for [Policy.Delay], and reports false if ctx ended first.
func (p Policy) Wait(ctx context.Context, failures int) bool {
	timer := time.NewTimer(p.Delay(failures))
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
