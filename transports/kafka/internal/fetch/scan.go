package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/records"
	"github.com/lanebus/lanebus/transports/kafka/internal/wire"
)

const (
	// A response holds up to these many bytes, or one batch if that is larger.
	fetchPartitionBytes = 1 << 20
	fetchResponseBytes  = 8 << 20
)

// Source reads the records of a cluster.
type Source struct {
	Cluster     *conn.Cluster
	Marshaler   wire.Marshaler // nil for the default format
	MaxUnpacked int
	Rack        string       // "" reads from leaders only
	Shared      *SharedPolls // nil shares none
}

// cursor is a reader's place in a partition.
type cursor struct {
	at          conn.TopicPartition
	offset      int64
	leaderEpoch int32 // any other leader refuses the fetch
	nextBatch   int32 // its size, if the last fetch cut it short
	sparing     bool  // see [Stream.wellAhead]
}

func (cur *cursor) key() records.Key {
	return records.Key{Topic: cur.at.Topic, Partition: cur.at.Partition}
}

// ask returns how many bytes to fetch, given the usual size.
func (cur *cursor) ask(size int32) int32 {
	if cur.sparing {
		size = sparingShare(size)
	}
	return max(size, cur.nextBatch)
}

// fetch asks a leader for size bytes of each partition, and unpacks nothing.
func fetch(ctx context.Context, c *conn.Cluster, addr string, wait time.Duration, size int32, cursors ...*cursor) (*records.Response, error) {
	return fetchVia(ctx, c, route{addr: addr}, wait, size, cursors...)
}

func fetchVia(ctx context.Context, c *conn.Cluster, to route, wait time.Duration, size int32, cursors ...*cursor) (*records.Response, error) {
	limit := conn.RequestTimeout
	if to.follower {
		wait = min(wait, followerWait)
		limit = wait + followerPatience
	}
	req := &sarama.FetchRequest{
		Version: 10, Isolation: sarama.ReadCommitted, SessionEpoch: -1,
		MinBytes: 1, MaxBytes: fetchResponseBytes, MaxWaitTime: int32(wait.Milliseconds()),
	}
	if to.rack != "" {
		req.Version, req.RackID = 11, to.rack
	}
	for _, cur := range cursors {
		conn.MuteFetchMeter(cur.at.Topic)
		req.MaxBytes = max(req.MaxBytes, cur.nextBatch)
		req.AddBlock(cur.at.Topic, cur.at.Partition, cur.offset, cur.ask(size), cur.leaderEpoch)
	}
	var res *records.Response
	_, err := conn.SendWithin(ctx, limit, c, to.addr, func(b *sarama.Broker, req *sarama.FetchRequest) (empty *sarama.FetchResponse, _ error) {
		socket, err := c.TapOf(b)
		if err == nil {
			empty, res, err = socket.Fetch(b, req)
		}
		return empty, err
	}, req)
	if err != nil {
		return nil, err
	}
	return res, conn.CodeError(res.Err)
}

// advance moves the cursor past the whole batches that res holds for it. It
// returns them, and where the partition's readable records end.
func (cur *cursor) advance(res *records.Response) (span records.Span, end int64, err error) {
	p := res.Partitions[cur.key()]
	switch {
	case p == nil && res.Throttle > 0:
		return records.Span{From: cur.offset, Next: cur.offset}, cur.offset + 1, nil
	case p == nil:
		return span, 0, sarama.ErrIncompleteResponse
	case p.Err != sarama.ErrNoError:
		return span, 0, p.Err
	}
	if span, err = p.Span(cur.offset); err != nil {
		return span, 0, err
	}
	if span.Size() > 0 {
		cur.offset, cur.nextBatch = span.Next, int32(min(span.CutShort, int64(sarama.MaxResponseSize)))
	}
	return span, p.End, nil
}

// UnreadableError is a batch that is stored intact and cannot be decoded, so that
// fetching it again is no use.
type UnreadableError struct{ error }

func (e UnreadableError) Unwrap() []error { return []error{e.error, transports.ErrInvalid} }

// unreadable explains why a reader has stopped, or returns nil.
func (s *Source) unreadable(r *records.Reader) error {
	if r.Err() == nil {
		return nil
	}
	err := fmt.Errorf("stopped at offset %d by %w", r.Position(), r.Err())
	if errors.Is(err, records.ErrTooLarge) {
		err = fmt.Errorf("%w of %d bytes: raise max_unpacked_bytes", err, s.MaxUnpacked)
	}
	return UnreadableError{err}
}

// Scan visits a partition's records in [from, to), until visit returns false. It
// passes what has been deleted, stops at an open transaction, and returns the
// offset that it reached. visit may keep a record.
func (s *Source) Scan(ctx context.Context, at conn.TopicPartition, from, to int64, visit func(wire.Stored) bool) (int64, error) {
	return s.Skim(ctx, at, from, to, func(r wire.Stored) bool {
		r.Record = wire.CloneRecord(r.Record)
		return visit(r)
	})
}

// Skim is [Source.Scan] for a visit that keeps nothing of a record.
func (s *Source) Skim(ctx context.Context, at conn.TopicPartition, from, to int64, visit func(wire.Stored) bool) (int64, error) {
	c, cur := s.Cluster, &cursor{at: at, offset: from}
	for going := true; going && cur.offset < to; {
		var span records.Span
		err := conn.RetryErr(ctx, func() error {
			var end int64
			led := c.Leader(at)
			cur.leaderEpoch = led.Epoch
			res, err := fetch(ctx, c, led.Addr, pollWait, fetchPartitionBytes, cur)
			if err == nil {
				span, end, err = cur.advance(res)
			}
			if errors.Is(err, sarama.ErrOffsetOutOfRange) {
				if oldest, listErr := Oldest(ctx, c, at); listErr == nil && oldest[at] > cur.offset {
					cur.offset = oldest[at]
					return nil
				}
			}
			if err != nil {
				c.Refresh(ctx, at)
				return err
			}
			going = cur.offset < end
			return nil
		})
		r, stopped := records.NewReader(span, s.MaxUnpacked), false
		for !stopped && r.Next() {
			stopped = r.Offset >= to || !visit(wire.Stored{Record: r.Record(), At: at, Offset: r.Offset, Stamp: r.Time()})
		}
		if r.Close(); stopped || r.Position() >= to {
			return min(r.Position(), to), nil
		}
		if err = cmp.Or(err, s.unreadable(r)); err != nil {
			return 0, fmt.Errorf("read %v: %w", at, err)
		}
	}
	return min(cur.offset, to), nil
}
