package relay

import (
	"slices"
	"time"

	"github.com/lanebus/lanebus/outbox/internal/store"
)

// straggleAfter is how long the horizon waits for a writer before it goes on and watches it.
const straggleAfter = time.Second

// horizon finds the IDs that no late commit can bring. IDs are taken in one
// order and committed in another, so a floor may pass an ID only when every
// transaction that could hold it has ended, or is watched. Only the outbox's own
// writers count. Rows above the horizon are published all the same.
type horizon struct {
	// settled is the ID up to which every row is visible, never will be, or is a straggler's.
	settled int64

	// next becomes settled when awaited have all ended.
	next    int64
	awaited []store.Writer
	since   time.Time

	// stragglers has, by XID, the lowest ID that each may hold. Every read must
	// be followed by a review of them.
	stragglers map[int64]int64
}

// observe takes the last ID given out, and the writers that were open after that.
func (h *horizon) observe(now time.Time, lastID int64, writers []store.Writer) {
	var others []store.Writer
	for _, w := range writers {
		if _, watched := h.stragglers[w.XID]; watched {
			continue
		}
		if w.Name != "" && !slices.ContainsFunc(h.awaited, func(a store.Writer) bool { return a.Name == w.Name }) {
			others = append(others, w)
			continue
		}
		if w.XID == 0 || now.Sub(h.since) < straggleAfter {
			return
		}
		if h.stragglers == nil {
			h.stragglers = map[int64]int64{}
		}
		h.stragglers[w.XID] = h.settled + 1
	}
	h.settled, h.next, h.awaited, h.since = h.next, lastID, others, now
	if len(others) == 0 {
		h.settled = lastID
	}
}

// review takes the XIDs that were open after a read. If a straggler is not among
// them, the horizon goes back to the first ID that it may have committed.
func (h *horizon) review(open []int64) (firstID int64, ended bool) {
	firstID = store.End
	for xid, id := range h.stragglers {
		if !slices.Contains(open, xid) {
			firstID, ended = min(firstID, id), true
			delete(h.stragglers, xid)
		}
	}
	if ended {
		h.settled = min(h.settled, firstID-1)
		h.next, h.awaited = h.settled, nil
	}
	return firstID, ended
}
