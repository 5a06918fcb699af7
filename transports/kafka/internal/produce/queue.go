package produce

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/topology"
	"github.com/lanebus/lanebus/transports/kafka/internal/wire"
)

// maxBatchBytes fits the default max.message.bytes.
const maxBatchBytes = 1_000_000

const noProducerID = -1

// keptItems bounds the lists that an idle queue keeps for its next records.
const keptItems = 512

// batch is what one request carries for one partition. It is sent again as it
// is, so that the broker can tell a repeat.
type batch struct {
	items    []*item
	header   wire.BatchHeader
	encoded  []byte // once it was sent, since its callers may leave
	size     int
	inFlight bool
	doubted  bool // an earlier try may have been stored
}

// outQueue holds the records of one partition. Only one batch of them is on its
// way at a time, which keeps their order through any retry. Sequence numbers alone
// would not: a broker with no state for a producer accepts any first one, so a
// second batch could land before a refused first (KAFKA-15591).
type outQueue struct {
	at      conn.TopicPartition
	spec    topology.TopicSpec // to recreate the topic from
	waiting []*item
	batch   *batch
	spare   []*item // for the next batch
	active  bool    // a sender or a recovery has it

	producerID int64
	epoch      int16
	sequence   int32

	maxRecords int // while the record that spoils a batch is sought; else 0
	failures   int
	lastErr    error
	failingAt  time.Time // since when
}

// prune forgets what nobody waits for, and reports whether anything is left.
func (q *outQueue) prune() bool {
	if q.batch != nil && !q.batch.inFlight && !slices.ContainsFunc(q.batch.items, (*item).wanted) {
		q.dissolve()
	}
	for len(q.waiting) > 0 && !q.waiting[0].wanted() {
		q.waiting[0] = nil
		q.waiting = q.waiting[1:]
	}
	if len(q.waiting) == 0 && cap(q.waiting) > keptItems {
		q.waiting = nil
	}
	return q.batch != nil || len(q.waiting) > 0
}

// dissolve puts the batch's records back in the queue.
func (q *outQueue) dissolve() {
	b := q.batch
	for _, it := range b.items {
		it.batch, it.doubted = nil, it.doubted || b.doubted
	}
	q.batch, q.waiting = nil, append(b.items, q.waiting...)
	if b.doubted {
		q.newEpoch()
	}
}

// newEpoch starts the sequence again. The broker then refuses a batch of the old
// epoch that is still on its way, so that it cannot land behind newer records.
func (q *outQueue) newEpoch() {
	q.sequence, q.epoch = 0, min(q.epoch, math.MaxInt16-1)+1
}

// identify gives the queue a producer ID if it has none or has used up its
// epochs. It reports false if that takes another than the one offered.
func (q *outQueue) identify(offered int64) bool {
	if q.producerID != noProducerID && q.epoch < math.MaxInt16 {
		return true
	}
	if offered == noProducerID || offered == q.producerID {
		return false
	}
	q.producerID, q.epoch, q.sequence = offered, 0, 0
	return true
}

// least returns the size of the smallest batch that next can return.
func (q *outQueue) least() int {
	if q.batch != nil {
		return q.batch.size
	}
	return q.waiting[0].Size
}

// next returns the batch to send, within room bytes if it can. The queue has been
// pruned and is not empty.
func (q *outQueue) next(room int) *batch {
	if q.batch != nil {
		return q.batch
	}
	first, taken := q.waiting[0].Stamp, 0
	b := &batch{items: q.spare, header: wire.BatchHeader{FirstStamp: first, LastStamp: first, ProducerID: q.producerID, Epoch: q.epoch, Sequence: q.sequence}}
	for _, it := range q.waiting {
		if len(b.items) > 0 && (b.size+it.Size > room || len(b.items) == q.maxRecords) {
			break
		}
		if taken++; it.wanted() {
			it.batch, b.items = b, append(b.items, it)
			b.size, b.header.LastStamp = b.size+it.Size, max(b.header.LastStamp, it.Stamp)
		}
	}
	b.header.Records = len(b.items)
	q.batch, q.spare, q.waiting = b, nil, slices.Delete(q.waiting, 0, taken)
	return b
}

// conclude applies the outcome of sending the batch. It returns how many calls
// that completed, and whether the queue must wait and look for its leader.
func (q *outQueue) conclude(err error) (completed int, wait bool) {
	b := q.batch
	b.inFlight = false
	if err != nil && !errors.Is(err, sarama.ErrDuplicateSequenceNumber) {
		return 0, q.fail(err)
	}
	for _, it := range b.items {
		if it.call.settle(it, nil) {
			completed++
		}
	}
	q.batch, q.sequence = nil, (q.sequence+int32(len(b.items)))&math.MaxInt32
	if q.maxRecords *= 2; len(q.waiting) == 0 || q.maxRecords > maxBatchBytes {
		q.maxRecords = 0
	}
	if clear(b.items); cap(b.items) <= keptItems {
		q.spare = b.items[:0]
	}
	return completed, false
}

func (q *outQueue) fail(err error) (wait bool) {
	b := q.batch
	_, unencodable := errors.AsType[sarama.PacketEncodingError](err)
	switch {
	case unencodable, conn.IsAny(err, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge, sarama.ErrInvalidRecord, sarama.ErrInvalidTimestamp):
		// One record spoils its batch, which other callers share: halve it.
		q.dissolve()
		if q.maxRecords = len(b.items) / 2; len(b.items) == 1 {
			// The broker judges a timestamp by its clock, so that may pass.
			if !errors.Is(err, sarama.ErrInvalidTimestamp) && !b.items[0].doubted {
				err = fmt.Errorf("%w: a record of %d bytes: %w", transports.ErrInvalid, b.size, err)
			}
			b.items[0].fail(q.at, err)
		}
		return false

	case conn.IsAny(err, sarama.ErrOutOfOrderSequenceNumber, sarama.ErrUnknownProducerID, sarama.ErrInvalidProducerEpoch):
		// The broker has forgotten this producer, as when the topic was recreated.
		q.dissolve()
		q.newEpoch()
		return true

	case conn.IsUnsent(err), conn.IsAny(err, sarama.ErrNotEnoughReplicas, sarama.ErrTopicAuthorizationFailed, sarama.ErrClusterAuthorizationFailed):
	default:
		// Even "not the leader" can be said of a batch that was appended.
		b.doubted = true
	}
	if !conn.Transient(err) {
		q.failAll(err)
		return false
	}
	if b.doubted {
		b.encoded = bytes.Clone(b.encoded) // out of the request's buffer
	} else {
		q.dissolve() // so that a caller who gives up takes its records along
	}
	return true
}

func (q *outQueue) failAll(cause error) {
	if q.batch != nil {
		q.dissolve()
	}
	for _, it := range q.waiting {
		it.fail(q.at, cause)
	}
	q.waiting = nil
}
