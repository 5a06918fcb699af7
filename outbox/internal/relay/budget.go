package relay

import "github.com/lanebus/lanebus/internal/sqlstore"

const (
	// exposedBatches bounds the rows that are sent and not yet deleted, which a
	// crash repeats: one batch is being deleted while the next is published.
	exposedBatches = 2

	unconfirmedBytes = bufferBytes / 2
)

type load struct{ rows, bytes int }

func (l *load) add(rows []*sqlstore.Row, sign int) {
	l.rows += sign * len(rows)
	for _, row := range rows {
		l.bytes += sign * row.Size
	}
}

// sendable returns how many rows t may send now, or 0 if a delete must come first.
//
// A batch that the broker never answers keeps its rows, so each takes only half
// of what the others have left, and a topic can always send one row.
func (b *buffer) sendable(t *topic) int {
	free, undeleted := exposedBatches*b.BatchSize-b.unconfirmed.rows, len(b.answers)
	if undeleted > 0 && (undeleted >= free || undeleted > b.BatchSize) {
		return 0
	}
	rows, bytes := min(free/2, free-undeleted), (unconfirmedBytes-b.unconfirmed.bytes)/2
	if t.bytes > bytes {
		fit := 0
		for row := range t.queue.Heads {
			if bytes -= row.Size; bytes < 0 {
				break
			}
			fit++
		}
		rows = min(rows, fit)
	}
	return max(rows, 1)
}
