package relay

import "slices"

// scope is a lane, or a whole topic.
type scope struct {
	topic string
	lane  int64
}

const everyLane = -1

func wholeTopic(name string) scope { return scope{name, everyLane} }

// cursors remembers where a read can start, so that it does not walk again over
// deleted rows that a long transaction keeps in the index, or over the backlog
// of a topic or key that is being left out. It lives in memory only, and its
// zero value, which reads everything, is always right.
//
// No unread row lies below the lowest of base, its topic's cursor and its lane's.
type cursors struct {
	base   int64
	behind map[scope]int64
}

// rewind makes the rows of s from id on unread.
func (f *cursors) rewind(s scope, id int64) {
	if f.behind == nil {
		f.behind = map[scope]int64{}
	}
	id = min(id, f.base)
	if old, ok := f.behind[s]; !ok || id < old {
		f.behind[s] = id
	}
}

// lower makes every row from id on unread.
func (f *cursors) lower(id int64) { f.base = min(f.base, id) }

func leftOut(s scope, skipped []scope) bool {
	return slices.Contains(skipped, s) || slices.Contains(skipped, wholeTopic(s.topic))
}

// start returns the first ID of a read that leaves out skipped.
func (f *cursors) start(skipped []scope) int64 {
	from := f.base
	for s, cursor := range f.behind {
		if !leftOut(s, skipped) {
			from = min(from, cursor)
		}
	}
	return from
}

// advance records that such a read saw every row that will ever lie below reached.
func (f *cursors) advance(skipped []scope, reached int64) {
	for _, s := range skipped {
		cursor, ok := f.behind[wholeTopic(s.topic)]
		if !ok {
			cursor = f.base
		}
		f.rewind(s, cursor)
	}
	f.base = max(f.base, reached)
	for s, cursor := range f.behind {
		switch {
		case leftOut(s, skipped):
		case max(cursor, reached) >= f.base:
			delete(f.behind, s)
		default:
			f.behind[s] = max(cursor, reached)
		}
	}
}
