package relay

import (
	"slices"

	"github.com/lanebus/lanebus/outbox/internal/store"
)

// horizon finds the IDs that no late commit can bring. IDs are taken in one
// order and committed in another, so a floor may pass an ID only when every
// transaction that could hold it has ended. Only the outbox's own writers count:
// any other transaction may stay open as long as it likes. Rows above the
// horizon are published all the same.
type horizon struct {
	// settled is the ID up to which every row is visible or never will be.
	settled int64

	// next becomes settled when awaited have all ended.
	next    int64
	awaited []string
}

// observe takes the last ID given out, and the writers that were open after that.
func (h *horizon) observe(lastID int64, writers []string) {
	if len(writers) == 0 {
		*h = horizon{settled: lastID, next: lastID}
		return
	}
	if slices.ContainsFunc(writers, func(w string) bool { return w == store.Prepared || slices.Contains(h.awaited, w) }) {
		return
	}
	*h = horizon{settled: h.next, next: lastID, awaited: writers}
}
