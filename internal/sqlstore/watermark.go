package sqlstore

import (
	"math"
	"slices"
	"time"
)

// Forever makes a [Watermark] wait for every writer.
const Forever = time.Duration(math.MaxInt64)

// Writer is an open transaction that has drawn an ID, or is about to. It has
// held the lock by which it is listed since before it drew one.
type Writer struct {
	Name string

	// Prepared says that it is between the two phases of a commit, which renames it.
	Prepared bool

	// XID is 0 until its first write.
	XID int64
}

// Watermark finds the IDs that no late commit can bring, for the relay and the feed.
//
// IDs are drawn in one order and committed in another. Once an ID has been given
// out, whoever drew a lower one has either ended or is listed as a writer. When
// all of those have ended, a new snapshot has every row up to that ID that will
// ever exist. Neither a slow commit nor an unrelated transaction can mislead that.
type Watermark struct {
	// Settled is the ID up to which every row is visible, never will be, or is a straggler's.
	Settled int64

	// Next becomes Settled when Awaited have all ended.
	Next    int64
	Awaited []Writer
	since   time.Time

	// stragglers has, by XID, the lowest ID that each may hold.
	stragglers map[int64]int64
}

// Observe takes the last ID given out, and the writers that were open after that.
// Those that it has awaited for passAfter become stragglers, which it goes past.
func (m *Watermark) Observe(now time.Time, lastID int64, writers []Writer, passAfter time.Duration) {
	var awaited, others []Writer
	named := func(list []Writer, w Writer) bool {
		return slices.ContainsFunc(list, func(other Writer) bool { return other.Name == w.Name })
	}
	// One that has vanished may have been prepared, so the prepared ones are then awaited.
	vanished := slices.ContainsFunc(m.Awaited, func(w Writer) bool { return !w.Prepared && !named(writers, w) })
	for _, w := range writers {
		switch _, watched := m.stragglers[w.XID]; {
		case watched:
		case named(m.Awaited, w) || vanished && w.Prepared:
			awaited = append(awaited, w)
		default:
			others = append(others, w)
		}
	}
	if len(awaited) > 0 && (now.Sub(m.since) < passAfter || slices.ContainsFunc(awaited, func(w Writer) bool { return w.XID == 0 })) {
		m.Awaited = awaited
		return
	}
	for _, w := range awaited {
		if m.stragglers == nil {
			m.stragglers = map[int64]int64{}
		}
		m.stragglers[w.XID] = m.Settled + 1
	}
	m.Settled, m.Next, m.Awaited, m.since = m.Next, lastID, others, now
	if len(others) == 0 {
		m.Settled = lastID
	}
}

// HasStragglers reports whether every read must be followed by [Watermark.Review].
func (m *Watermark) HasStragglers() bool { return len(m.stragglers) > 0 }

// Review takes the XIDs that were open after a read. If a straggler is not among
// them, the watermark goes back to the first ID that it may have committed.
func (m *Watermark) Review(open []int64) (firstID int64, ended bool) {
	firstID = End
	for xid, id := range m.stragglers {
		if !slices.Contains(open, xid) {
			firstID, ended = min(firstID, id), true
			delete(m.stragglers, xid)
		}
	}
	if ended {
		m.Settled = min(m.Settled, firstID-1)
		m.Next, m.Awaited = m.Settled, nil
	}
	return firstID, ended
}
