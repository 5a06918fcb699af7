package idempotency

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/lanebus/lanebus/handler"
)

// Memory is a store for tests: a [ClaimStore], and a [TxStore] whose
// transaction is an empty struct that undoes nothing. Its marks last as long as
// it does. The zero value is ready to use. For a handler that takes a database's
// transaction, see [MemoryTx].
type Memory struct {
	mu      sync.Mutex
	entries map[Key]memoryEntry
}

type memoryEntry struct {
	token string
	ends  time.Time
	done  bool
}

// Once implements [TxStore].
func (s *Memory) Once(ctx context.Context, key Key, work func(struct{}) error) error {
	if key == "" {
		return work(struct{}{})
	}
	claim := Claim{Key: key, Token: rand.Text(), Lease: math.MaxInt64 / 2}
	done, err := s.Acquire(ctx, claim)
	if err != nil {
		return handler.Unavailable(fmt.Errorf("idempotency: %w", err))
	}
	if done {
		return nil
	}
	defer func() { _ = s.Release(ctx, claim) }() // it cannot fail
	if err := work(struct{}{}); err != nil {
		return err
	}
	return s.Complete(ctx, claim)
}

// Acquire implements [ClaimStore].
func (s *Memory) Acquire(_ context.Context, c Claim) (done bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := s.entries[c.Key]; {
	case e.done:
		return true, nil
	case e.token != c.Token && time.Now().Before(e.ends):
		return false, ErrBusy
	}
	if s.entries == nil {
		s.entries = map[Key]memoryEntry{}
	}
	s.entries[c.Key] = memoryEntry{token: c.Token, ends: time.Now().Add(c.Lease)}
	return false, nil
}

// Renew implements [ClaimStore].
func (s *Memory) Renew(_ context.Context, c Claim) error {
	return s.replace(c, memoryEntry{token: c.Token, ends: time.Now().Add(c.Lease)})
}

// Complete implements [ClaimStore].
func (s *Memory) Complete(_ context.Context, c Claim) error {
	return s.replace(c, memoryEntry{done: true})
}

// Release implements [ClaimStore].
func (s *Memory) Release(_ context.Context, c Claim) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holds(c) {
		delete(s.entries, c.Key)
	}
	return nil
}

func (s *Memory) replace(c Claim, e memoryEntry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.holds(c) {
		return ErrClaimLost
	}
	s.entries[c.Key] = e
	return nil
}

func (s *Memory) holds(c Claim) bool {
	e, ok := s.entries[c.Key]
	return ok && !e.done && e.token == c.Token
}
