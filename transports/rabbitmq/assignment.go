package rabbitmq

import (
	"math"
	"slices"
)

// Consumer priorities. The broker gives each queue to its highest consumer.
const (
	fencePriority    = -1 // never takes a queue from anyone
	standingPriority = 0  // a member with no seat
	reservePriority  = 1  // a seated member, on a queue that is not its share
	sharePriority    = 2  // plus the seat, on a queue of its share

	topPriority = math.MaxInt32 // takes a queue from anyone
)

// priorities returns the priority, on each of n queues, of the member in a seat.
// Seat 0 takes every queue, and each later seat takes its share from those who
// have most. So whenever the first seats are filled the spread is even, and
// filling one more moves only what that member gets. Seat n means standing.
//
// Members of different releases share queues, so this table never changes.
func priorities(seat, n int) []int {
	if seat >= n {
		return slices.Repeat([]int{standingPriority}, n)
	}
	owners, counts := make([]int, n), make([]int, seat+1)
	counts[0] = n
	for taker := 1; taker <= seat; taker++ {
		for range n / (taker + 1) {
			richest := slices.Index(counts, slices.Max(counts[:taker]))
			owners[slices.Index(owners, richest)] = taker
			counts[richest]--
			counts[taker]++
		}
	}
	table := make([]int, n)
	for q, owner := range owners {
		if table[q] = reservePriority; owner == seat {
			table[q] = sharePriority + seat
		}
	}
	return table
}
