package membership

import (
	"math"
	"slices"
)

// Consumer priorities. The broker gives each queue to its highest consumer.
const (
	FencePriority    = -1 // never takes a queue from anyone
	StandbyPriority  = 0  // a member with no slot
	reservePriority  = 1  // a member with a slot, on a queue that is not assigned to it
	assignedPriority = 2  // plus the slot, on a queue that is assigned to it

	TopPriority = math.MaxInt32 // takes a queue from anyone

	NotConsuming = FencePriority // what a member announces for a queue that it has no consumer of
)

// Priorities returns the priority, on each of n queues, of the member in a slot.
// Slot 0 takes every queue, and each later slot takes its share from those who
// have most. So whenever the first slots are filled the spread is even, and
// filling one more moves only what that member gets. Slot n means standing by.
//
// Members of different releases share queues, so this table never changes.
func Priorities(slot, n int) []int {
	if slot >= n {
		return slices.Repeat([]int{StandbyPriority}, n)
	}
	owners, counts := make([]int, n), make([]int, slot+1)
	counts[0] = n
	for taker := 1; taker <= slot; taker++ {
		for range n / (taker + 1) {
			richest := slices.Index(counts, slices.Max(counts[:taker]))
			owners[slices.Index(owners, richest)] = taker
			counts[richest]--
			counts[taker]++
		}
	}
	table := make([]int, n)
	for q, owner := range owners {
		if table[q] = reservePriority; owner == slot {
			table[q] = assignedPriority + slot
		}
	}
	return table
}
