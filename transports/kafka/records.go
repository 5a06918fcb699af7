package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

const (
	// A response holds up to these many bytes, or one batch if that is larger.
	fetchPartitionBytes = 1 << 20
	fetchResponseBytes  = 8 << 20
)

// stored is a record as a response holds it.
type stored struct {
	*sarama.Record
	at     topicPartition
	offset int64
	stamp  time.Time
}

// cursor is a reader's place in a partition.
type cursor struct {
	at     topicPartition
	offset int64
	grown  int // doublings of the fetch size, to get past a batch that was cut short
}

func (c *cluster) fetch(ctx context.Context, addr string, wait time.Duration, cursors ...*cursor) (*sarama.FetchResponse, error) {
	req := &sarama.FetchRequest{
		Version: 10, Isolation: sarama.ReadCommitted, SessionEpoch: -1,
		MinBytes: 1, MaxBytes: fetchResponseBytes, MaxWaitTime: int32(wait.Milliseconds()),
	}
	for _, cur := range cursors {
		muteFetchMeter(cur.at.topic)
		size := int32(fetchPartitionBytes << cur.grown)
		req.MaxBytes = max(req.MaxBytes, size)
		req.AddBlock(cur.at.topic, cur.at.partition, cur.offset, size, c.leader(cur.at).epoch)
	}
	res, err := send(ctx, c.pool, addr, (*sarama.Broker).Fetch, req)
	if err != nil {
		return nil, err
	}
	return res, codeError(sarama.KError(res.ErrorCode))
}

// read visits the committed records that res holds from the cursor on, until
// visit returns false. It moves the cursor past them and past what no reader may
// see, and returns where the partition's readable records end.
func (cur *cursor) read(res *sarama.FetchResponse, visit func(stored) bool) (end int64, err error) {
	block := res.GetBlock(cur.at.topic, cur.at.partition)
	switch {
	case block == nil && res.ThrottleTime > 0:
		return cur.offset + 1, nil
	case block == nil:
		return 0, sarama.ErrIncompleteResponse
	case block.Err != sarama.ErrNoError:
		return 0, block.Err
	}
	from, going := cur.offset, true
	emit := func(r *sarama.Record, offset int64, stamp time.Time) {
		if going && offset >= cur.offset {
			going = visit(stored{r, cur.at, offset, stamp})
			cur.offset = offset + 1
		}
	}
	aborted := newAbortFilter(block.AbortedTransactions)
	for _, records := range block.RecordsSet {
		if records.MsgSet != nil {
			readLegacy(records.MsgSet, emit)
		}
		b := records.RecordBatch
		if b == nil {
			continue
		}
		if b.PartialTrailingRecord {
			break
		}
		if !aborted.hides(b) {
			for _, r := range b.Records {
				stamp := b.MaxTimestamp
				if !b.LogAppendTime {
					if stamp = b.FirstTimestamp; !stamp.IsZero() {
						stamp = stamp.Add(r.TimestampDelta)
					}
				}
				emit(r, b.FirstOffset+r.OffsetDelta, stamp)
			}
		}
		if going {
			cur.offset = max(cur.offset, b.LastOffset()+1)
		}
	}
	switch {
	case cur.offset > from:
		cur.grown = 0
	case block.Partial || len(block.RecordsSet) > 0:
		cur.grown = min(cur.grown+1, 6)
	default:
		cur.offset = max(cur.offset, afterEmptyBatches(block))
	}
	if block.LastStableOffset < 0 {
		return block.HighWaterMarkOffset, nil
	}
	return block.LastStableOffset, nil
}

const nextOffsetField = "recordsNextOffset"

// afterEmptyBatches returns the offset that follows a response of batches which
// compaction has emptied, or 0. sarama drops those and keeps their end private,
// and to guess it could skip a record.
func afterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	if next := reflect.Indirect(reflect.ValueOf(block).Elem().FieldByName(nextOffsetField)); next.CanInt() {
		return next.Int()
	}
	return 0
}

// readLegacy reads the format from before Kafka 0.11, which an old log may still hold.
func readLegacy(set *sarama.MessageSet, emit func(*sarama.Record, int64, time.Time)) {
	for _, wrapper := range set.Messages {
		inner := wrapper.Messages()
		for _, m := range inner {
			offset, stamp := m.Offset, m.Msg.Timestamp
			if m.Msg.Version >= 1 { // offsets inside a wrapper are relative
				offset += wrapper.Offset - inner[len(inner)-1].Offset
			}
			if wrapper.Msg.LogAppendTime {
				stamp = wrapper.Msg.Timestamp
			}
			emit(&sarama.Record{Key: m.Msg.Key, Value: m.Msg.Value}, offset, stamp)
		}
	}
}

// abortFilter follows the aborted transactions through one response.
type abortFilter struct {
	ahead []*sarama.AbortedTransaction
	open  map[int64]bool // by producer
}

func newAbortFilter(aborted []*sarama.AbortedTransaction) abortFilter {
	if len(aborted) == 0 {
		return abortFilter{}
	}
	slices.SortFunc(aborted, func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return abortFilter{ahead: aborted, open: map[int64]bool{}}
}

// hides reports whether the next batch is a marker or was aborted.
func (f *abortFilter) hides(b *sarama.RecordBatch) bool {
	for len(f.ahead) > 0 && f.ahead[0].FirstOffset <= b.LastOffset() {
		f.open[f.ahead[0].ProducerID] = true
		f.ahead = f.ahead[1:]
	}
	if !b.Control {
		return b.IsTransactional && f.open[b.ProducerID]
	}
	// A marker's key is a version and a type, of 16 bits each.
	if len(b.Records) > 0 && len(b.Records[0].Key) >= 4 &&
		sarama.ControlRecordType(binary.BigEndian.Uint16(b.Records[0].Key[2:])) == sarama.ControlRecordAbort {
		delete(f.open, b.ProducerID)
	}
	return true
}

// scan visits a partition's records in [from, to), until visit returns false. It
// passes what has been deleted, stops at an open transaction, and returns the
// offset that it reached.
func (c *cluster) scan(ctx context.Context, at topicPartition, from, to int64, visit func(stored) bool) (int64, error) {
	cur := &cursor{at: at, offset: from}
	for going := true; going && cur.offset < to; {
		err := retryErr(ctx, func() error {
			var end int64
			res, err := c.fetch(ctx, c.leader(at).addr, pollWait, cur)
			if err == nil {
				end, err = cur.read(res, func(r stored) bool {
					going = r.offset < to && visit(r)
					return going
				})
			}
			if errors.Is(err, sarama.ErrOffsetOutOfRange) {
				if oldest, listErr := c.oldest(ctx, at); listErr == nil && oldest[at] > cur.offset {
					cur.offset = oldest[at]
					return nil
				}
			}
			if err != nil {
				c.refresh(ctx, at)
				return err
			}
			going = going && cur.offset < end
			return nil
		})
		if err != nil {
			return 0, fmt.Errorf("read %v: %w", at, err)
		}
	}
	return min(cur.offset, to), nil
}
