package consume

import (
	"log/slog"
	"slices"

	"github.com/lanebus/lanebus/transports"
)

const (
	// pinnedLogBytes is when a pinned log is first reported; then each time that it has doubled.
	pinnedLogBytes = 128 << 20

	// entryBytes is a low guess at what the broker's log spends on a message besides its body.
	entryBytes = 256
)

// ledger notices an unfinished message that much has passed. Before 4.3, a quorum
// queue keeps its whole log from the oldest unacknowledged message on.
type ledger struct {
	prefetch int
	log      *slog.Logger

	entries  []ledgerEntry // by position: the unfinished, and those that finished since the last pruning
	received int64         // bytes
	pruned   int64         // what received was at the last pruning
	reported ledgerEntry
	next     int64 // the bytes at which reported is reported again
}

type ledgerEntry struct {
	position     int64
	key, id      string
	offset, size int64 // in the bytes received
}

func (l *ledger) add(d *transports.Delivery) {
	size := int64(len(d.Body) + entryBytes)
	l.entries = append(l.entries, ledgerEntry{position: d.Position, key: d.Key, id: d.ID, offset: l.received, size: size})
	l.received += size
}

func (l *ledger) review(p *transports.Progress) {
	if l.next > 0 && p.Floor() > l.reported.position {
		l.log.Info("rabbitmq: the message that pinned the queue's log has finished", "key", l.reported.key, "id", l.reported.id)
		l.next = 0
	}
	// Pruning seldom keeps the cost for each message constant.
	if len(l.entries) < 2*l.prefetch && l.received-l.pruned < pinnedLogBytes/4 {
		return
	}
	l.pruned = l.received
	var held int64
	l.entries = slices.DeleteFunc(l.entries, func(e ledgerEntry) bool {
		if _, unfinished := slices.BinarySearch(p.Unfinished, e.position); !unfinished && e.position < p.Next {
			return true
		}
		held += e.size
		return false
	})
	if len(l.entries) == 0 {
		return
	}
	oldest := l.entries[0]
	if passed := l.received - oldest.offset - held; passed >= max(l.next, pinnedLogBytes) {
		l.reported, l.next = oldest, 2*passed
		l.log.Warn("rabbitmq: one unfinished message may keep the queue from shrinking its log, which fills the broker's disk: "+
			"mend its cause, or set the subscription's Parking, which moves a failing key to the database", "key", oldest.key, "id", oldest.id, "passed_mib", passed>>20)
	}
}
