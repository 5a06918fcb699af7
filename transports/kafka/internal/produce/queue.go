package produce

import (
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

// batch is what one request carries for one partition. It is sent again as it
// is, so that the broker can tell a repeat.
type batch struct {
	items    []*item
	wire     *sarama.RecordBatch
	size     int
	inFlight bool
	doubted  bool // an earlier try may have been stored
}

// outQueue holds the records of one partition. Only one batch of them is on its
// way at a time, which keeps their order through any retry.
type outQueue struct {
	at      conn.TopicPartition
	spec    topology.TopicSpec // to recreate the topic from
	waiting []*item
	batch   *batch
	active  bool // a sender or a recovery has it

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
	if len(q.waiting) == 0 {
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
	return q.waiting[0].size
}

// next returns the batch to send, within room bytes if it can. The queue has been
// pruned and is not empty.
func (q *outQueue) next(config *sarama.Config, room int) *batch {
	if q.batch != nil {
		return q.batch
	}
	b := &batch{items: make([]*item, 0, min(len(q.waiting), maxBatchBytes/wire.RecordOverhead))}
	records := make([]*sarama.Record, 0, cap(b.items))
	first := q.waiting[0].stamp
	newest, taken := first, 0
	for _, it := range q.waiting {
		if len(records) > 0 && (b.size+it.size > room || len(records) == q.maxRecords) {
			break
		}
		if taken++; it.wanted() {
			it.batch, it.record.OffsetDelta = b, int64(len(records))
			it.record.TimestampDelta = time.Duration(it.stamp-first) * time.Millisecond
			b.items, records = append(b.items, it), append(records, &it.record)
			b.size, newest = b.size+it.size, max(newest, it.stamp)
		}
	}
	clear(q.waiting[:taken])
	q.waiting = q.waiting[taken:]
	b.wire = &sarama.RecordBatch{
		Version: 2, PartitionLeaderEpoch: -1, Records: records, LastOffsetDelta: int32(len(records) - 1),
		Codec: config.Producer.Compression, CompressionLevel: config.Producer.CompressionLevel,
		FirstTimestamp: time.UnixMilli(first), MaxTimestamp: time.UnixMilli(newest),
		ProducerID: q.producerID, ProducerEpoch: q.epoch, FirstSequence: q.sequence,
	}
	q.batch = b
	return b
}

// conclude applies the outcome of sending the batch, and reports whether the
// queue must wait and look for its leader before it goes on.
func (q *outQueue) conclude(err error) (wait bool) {
	b := q.batch
	b.inFlight = false
	_, unencodable := errors.AsType[sarama.PacketEncodingError](err)
	switch {
	case err == nil, errors.Is(err, sarama.ErrDuplicateSequenceNumber):
		for _, it := range b.items {
			it.call.settle(it, nil)
		}
		q.batch, q.sequence = nil, (q.sequence+int32(len(b.items)))&math.MaxInt32
		if q.maxRecords *= 2; len(q.waiting) == 0 || q.maxRecords > maxBatchBytes {
			q.maxRecords = 0
		}
		return false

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
	if !b.doubted {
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
