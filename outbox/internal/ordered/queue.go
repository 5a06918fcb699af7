// Package ordered publishes many keys at once and each key in order.
//
// A publish can fail in part, and a broker goes on storing a key's later
// messages after it has failed an earlier one. So a batch holds one message of
// each key at most, and the next batch starts when it is confirmed.
package ordered

// Queue holds items in lanes. The zero value is empty.
type Queue[L comparable, T any] struct {
	lanes map[L][]T
	turns []L // the lanes that have items, longest waiting first
}

// Push adds item to the end of its lane.
func (q *Queue[L, T]) Push(lane L, item T) {
	if q.lanes == nil {
		q.lanes = map[L][]T{}
	}
	items := q.lanes[lane]
	if len(items) == 0 {
		q.turns = append(q.turns, lane)
	}
	q.lanes[lane] = append(items, item)
}

// Next removes and returns a batch: the first items of up to limit lanes.
func (q *Queue[L, T]) Next(limit int) []T {
	batch := make([]T, min(limit, len(q.turns)))
	for i, lane := range q.turns[:len(batch)] {
		items := q.lanes[lane]
		batch[i] = items[0]
		if len(items) == 1 {
			delete(q.lanes, lane)
			continue
		}
		clear(items[:1])
		q.lanes[lane] = items[1:]
		q.turns = append(q.turns, lane)
	}
	q.turns = q.turns[len(batch):]
	return batch
}

// Heads yields the items that Next would return, and removes none.
func (q *Queue[L, T]) Heads(yield func(T) bool) {
	for _, lane := range q.turns {
		if !yield(q.lanes[lane][0]) {
			return
		}
	}
}

// Empty reports whether no item is left.
func (q *Queue[L, T]) Empty() bool { return len(q.turns) == 0 }

// Deep returns the lanes that hold at least depth items.
func (q *Queue[L, T]) Deep(depth int) []L {
	var deep []L
	for lane, items := range q.lanes {
		if len(items) >= depth {
			deep = append(deep, lane)
		}
	}
	return deep
}

// Clear removes and returns every item.
func (q *Queue[L, T]) Clear() []T {
	var all []T
	for _, items := range q.lanes {
		all = append(all, items...)
	}
	*q = Queue[L, T]{}
	return all
}
