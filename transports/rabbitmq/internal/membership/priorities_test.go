package membership

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// winners returns who gets each queue when the first slots are filled, as the
// broker would decide it.
func winners(t *rapid.T, members, queues int) []int {
	owners, best := make([]int, queues), make([]int, queues)
	for slot := range members {
		for q, priority := range Priorities(slot, queues) {
			if priority == best[q] && priority >= assignedPriority {
				t.Fatalf("slots %d and %d tie on queue %d", owners[q], slot, q)
			}
			if priority <= FencePriority {
				t.Fatalf("a fence would take queue %d from slot %d", q, slot)
			}
			if priority > best[q] {
				owners[q], best[q] = slot, priority
			}
		}
	}
	return owners
}

func TestAssignmentIsEvenAndAJoinMovesOnlyTheJoinersShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		queues := rapid.IntRange(1, 64).Draw(t, "queues")
		members := rapid.IntRange(1, queues+3).Draw(t, "members")
		before, after := winners(t, members, queues), winners(t, members+1, queues)
		shares := make([]int, members)
		for q, owner := range before {
			if shares[owner]++; after[q] != owner && after[q] != members {
				t.Fatalf("a join moves queue %d from slot %d to slot %d", q, owner, after[q])
			}
		}
		if slices.Max(shares)-slices.Min(shares) > 1 {
			t.Fatalf("the shares are %v", shares)
		}
	})
}
