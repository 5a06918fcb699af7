package rabbitmq

import (
	"slices"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// winners returns who gets each queue when the first seats are filled, as the
// broker would decide it.
func winners(t *rapid.T, members, queues int) []int {
	owners, best := make([]int, queues), make([]int, queues)
	for seat := range members {
		for q, priority := range priorities(seat, queues) {
			if priority == best[q] && priority >= sharePriority {
				t.Fatalf("seats %d and %d tie on queue %d", owners[q], seat, q)
			}
			if priority <= fencePriority {
				t.Fatalf("a fence would take queue %d from seat %d", q, seat)
			}
			if priority > best[q] {
				owners[q], best[q] = seat, priority
			}
		}
	}
	return owners
}

func TestAssignmentIsEvenAndAJoinMovesOnlyTheJoinersShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		queues := rapid.IntRange(1, buckets).Draw(t, "queues")
		members := rapid.IntRange(1, queues+3).Draw(t, "members")
		before, after := winners(t, members, queues), winners(t, members+1, queues)
		shares := make([]int, members)
		for q, owner := range before {
			if shares[owner]++; after[q] != owner && after[q] != members {
				t.Fatalf("a join moves queue %d from seat %d to seat %d", q, owner, after[q])
			}
		}
		if slices.Max(shares)-slices.Min(shares) > 1 {
			t.Fatalf("the shares are %v", shares)
		}
	})
}
