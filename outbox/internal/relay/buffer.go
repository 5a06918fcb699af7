package relay

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/outbox/internal/waves"
)

// Bounds on the rows in hand. A topic or a key that has its fill is left out of
// the reads, which then reach the rows behind its backlog.
const (
	readBytes  = 8 << 20
	topicBytes = 2 * readBytes
	handBytes  = 8 * readBytes

	topicBatches  = 2
	handBatches   = 8
	lanesPerBatch = 8 // a key has its fill at this fraction of a batch

	// overdueAfter is how long a publish may take before the rows behind it make way for other topics.
	overdueAfter = 500 * time.Millisecond

	// silentAfter is how long a publish may take before it counts as trouble.
	silentAfter = 5 * time.Second
)

// hand holds the rows between their read and their delete. Senders only move
// rows from a queue to the answers, or halt their topic. All that lets go of a
// row happens between reads, in the relay's own goroutine, so a read never
// brings a row whose forerunner has been dropped meanwhile.
type hand struct {
	Config
	senders   sync.WaitGroup
	attention chan struct{}

	mu       sync.Mutex
	rows     map[int64]*sqlstore.Row
	bytes    int
	topics   map[string]*topic
	answers  []*sqlstore.Row // confirmed, or to be parked
	refusals bool            // among the answers
	until    time.Time       // no wave starts after it
	flight   load            // of the waves under way
	heldBack bool            // a wave waits for the answers to be deleted

	blame    blame
	retrying map[int64]scope // the parked rows among rows
}

// topic is the rows of one topic that the broker has not answered for.
type topic struct {
	name        string
	queue       waves.Queue[int64, *sqlstore.Row]
	rows, bytes int
	sending     bool
	waveStart   time.Time // zero between waves

	halted bool
	failed []*sqlstore.Row // of the wave that halted it

	// After a failure that is not a row's own, the topic pauses, and then tries one row.
	err      error
	failures int
	retryAt  time.Time
}

func (t *topic) overdue(now time.Time) bool {
	return !t.waveStart.IsZero() && now.Sub(t.waveStart) > overdueAfter
}

func newHand(c Config) *hand {
	return &hand{
		Config: c, attention: make(chan struct{}, 1), rows: map[int64]*sqlstore.Row{}, topics: map[string]*topic{},
		blame: newBlame(), retrying: map[int64]scope{},
	}
}

func (h *hand) allowUntil(t time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.until = t
}

func (h *hand) hasWork() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.rows) > 0
}

// hasTopics reports whether a topic may have rows to read again, as after a failure.
func (h *hand) hasTopics() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.topics) > 0
}

// room reports whether a read fits, and what it must leave out.
func (h *hand) room() (skipped []scope, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	for name, t := range h.topics {
		switch {
		case t.halted, t.overdue(now), t.rows >= topicBatches*h.BatchSize, t.bytes >= topicBytes,
			t.err != nil && (t.rows > 0 || now.Before(t.retryAt)):
			skipped = append(skipped, wholeTopic(name))
		case t.rows > 0:
			for _, lane := range t.queue.Deep(1 + h.BatchSize/lanesPerBatch) {
				skipped = append(skipped, scope{name, lane})
			}
		case !t.sending && (t.err == nil || now.Sub(t.retryAt) > silentAfter):
			delete(h.topics, name) // done, or its rows are gone or another relay's
		}
	}
	// An operator may free a key while its parked row is being tried.
	skipped = slices.AppendSeq(skipped, maps.Values(h.retrying))
	// A key's later rows must not be read until its parking is stored.
	return skipped, !h.full() && !h.refusals
}

func (h *hand) full() bool { return len(h.rows) >= handBatches*h.BatchSize || h.bytes >= handBytes }

func (h *hand) idsFrom(from int64) []int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	var ids []int64
	for id := range h.rows {
		if id >= from {
			ids = append(ids, id)
		}
	}
	return ids
}

func (h *hand) busyShards() (slots sqlstore.Shards) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, row := range h.rows {
		slots |= sqlstore.ShardOf(row.Lane)
	}
	return slots
}

// take queues rows. Of a failing topic it takes one, and returns the first ID of those read.
func (h *hand) take(rows []*sqlstore.Row) (passed map[string]int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	failing := map[*topic][]*sqlstore.Row{}
	for _, row := range rows {
		t := h.topics[row.Message.Topic]
		if t == nil {
			t = &topic{name: row.Message.Topic}
			h.topics[t.name] = t
		}
		if t.err != nil {
			failing[t] = append(failing[t], row)
		} else {
			h.push(t, row)
		}
	}
	passed = map[string]int64{}
	for t, rows := range failing {
		// Any key's first row will do. Always the same one could be the only one that fails.
		lane := rows[rand.N(len(rows))].Lane //nolint:gosec // no secret
		h.push(t, rows[slices.IndexFunc(rows, func(row *sqlstore.Row) bool { return row.Lane == lane })])
		passed[t.name] = rows[0].ID
	}
	return passed
}

func (h *hand) push(t *topic, row *sqlstore.Row) {
	h.rows[row.ID] = row
	h.bytes += row.Size
	t.rows++
	t.bytes += row.Size
	t.queue.Push(row.Lane, row)
}

func (t *topic) remove(row *sqlstore.Row) {
	t.rows--
	t.bytes -= row.Size
}

func (h *hand) remove(row *sqlstore.Row) {
	delete(h.rows, row.ID)
	delete(h.retrying, row.ID)
	h.bytes -= row.Size
}

// drop lets go of unsent rows, and returns their lowest ID.
func (h *hand) drop(t *topic, rows []*sqlstore.Row) int64 {
	first := int64(sqlstore.End)
	for _, row := range rows {
		t.remove(row)
		h.remove(row)
		first = min(first, row.ID)
	}
	return first
}

func (h *hand) dropQueued() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.topics {
		h.drop(t, t.queue.Clear())
	}
	clear(h.blame.suspects) // their rows may be gone, or another relay's
}

// halt is a topic whose rows from firstID on must be read again.
type halt struct {
	topic   string
	firstID int64
	err     error
}

// takeHalted empties the topics whose last wave failed, and lets them go on. A
// full hand also lets go of the rows that wait behind an overdue wave.
func (h *hand) takeHalted() (halts []halt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	for _, t := range h.topics {
		switch {
		case t.halted:
			halts = append(halts, halt{t.name, h.drop(t, append(t.queue.Clear(), t.failed...)), t.err})
			t.halted, t.failed = false, nil
		case h.full() && t.overdue(now) && !t.queue.Empty():
			halts = append(halts, halt{t.name, h.drop(t, t.queue.Clear()), nil})
		}
	}
	return halts
}

// answered returns the rows to delete or park. urgent says that reads or waves wait for that.
func (h *hand) answered() (rows []*sqlstore.Row, urgent bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.answers), h.urgent()
}

func (h *hand) urgent() bool {
	return h.refusals || h.heldBack || 2*len(h.answers) >= h.BatchSize || len(h.answers) > 0 && h.bytes >= handBytes/2
}

// finished lets go of the first n answers.
func (h *hand) finished(n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, row := range h.answers[:n] {
		h.remove(row)
	}
	h.answers, h.heldBack = slices.Clone(h.answers[n:]), false
	h.refusals = slices.ContainsFunc(h.answers, func(row *sqlstore.Row) bool { return row.Err != nil })
}

// troubles says, by topic, why rows wait.
func (h *hand) troubles() map[string]string {
	h.mu.Lock()
	defer h.mu.Unlock()
	troubles := map[string]string{}
	for name, t := range h.topics {
		if t.err != nil {
			troubles[name] = errorText(t.err)
		} else if silence := time.Since(t.waveStart); !t.waveStart.IsZero() && silence > silentAfter {
			troubles[name] = fmt.Sprintf("the broker has not answered for %v", silence.Round(time.Second))
		}
	}
	return troubles
}
