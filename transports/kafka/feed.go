package kafka

import (
	"context"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports/kafka/internal/records"
)

// feed is one partition that a fetcher reads ahead. What it holds stays packed
// until its one consumer asks for the next chunk.
type feed struct {
	topic   string      // that its messages are delivered under
	topicID sarama.Uuid // of the topic in which the cursor has its place
	ready   chan struct{}

	// These belong to the fetch in progress, while the feed is busy.
	cursor    cursor
	read      position // above the cursor, if an earlier owner got further
	validated bool     // against the leader of the cursor's epoch
	fetchedAt time.Time

	// These belong to the consumer.
	reader *records.Reader // of the first segment
	warned bool

	// The fetcher's mutex guards these.
	segments   []segment
	buffered   int
	busy       bool
	paused     bool // for lack of room
	behind     bool // the broker is thought to have more
	failures   int
	failingAt  time.Time
	err        error
	unreadable error // of the first segment
}

// newFeed starts at an offset of a partition that has been read up to read. It signals
// ready when it has a chunk.
func newFeed(topic string, topicID sarama.Uuid, at topicPartition, offset int64, read position, ready chan struct{}) *feed {
	return &feed{topic: topic, topicID: topicID, cursor: cursor{at: at, offset: offset}, read: read, ready: ready}
}

// segment is what one fetch brought, or a gap that ends where its empty span starts.
type segment struct {
	span  records.Span
	epoch int32
	gap   *gap
}

// segmentOverhead keeps a trickle of tiny segments from holding more than their size says.
const segmentOverhead = 128

func (s *segment) size() int { return segmentOverhead + s.span.Size() }

// full lets one fetch run beside the segment that is being read. It needs the fetcher's mutex.
func (fd *feed) full(share int) bool { return len(fd.segments) > 1 && fd.buffered >= share }

// push needs the fetcher's mutex.
func (fd *feed) push(s segment) {
	s.epoch = fd.read.epoch
	fd.segments = append(fd.segments, s)
	fd.buffered += s.size()
	signal(fd.ready)
}

// next decodes the feed's next chunk, if it has one.
func (f *fetcher) next(fd *feed) (chunk, bool) {
	f.mu.Lock()
	if len(fd.segments) == 0 || fd.unreadable != nil {
		f.mu.Unlock()
		return chunk{}, false
	}
	first := fd.segments[0]
	fd.segments[0].gap = nil
	f.mu.Unlock()

	if first.gap != nil {
		return chunk{gap: first.gap, next: first.span.From, epoch: first.epoch}, true
	}
	if fd.reader == nil {
		fd.reader = records.NewReader(first.span, f.maxUnpacked)
	}
	c, r, more := chunk{epoch: first.epoch}, fd.reader, true
	for size := 0; len(c.deliveries) < chunkDeliveries && size < chunkBytes; {
		if more = r.Next(); !more {
			break
		}
		if record := (stored{&r.Record, fd.cursor.at, r.Offset, r.Time}); !isMarks(record) {
			c.add(deliver(f.marshaler, fd.topic, record))
			size += recordSize(record.Record)
		}
	}
	c.next = r.Position()
	if r.Oversized() && !fd.warned {
		fd.warned = true
		f.cluster.log.Warn("kafka: a batch unpacks past max_unpacked_bytes, and is read in pieces, which may be slow; have its producer send smaller ones",
			"topic", fd.cursor.at.topic, "partition", fd.cursor.at.partition, "offset", c.next, "limit", f.maxUnpacked)
	}
	if !more {
		fd.closeReader()
		f.endSegment(fd, r)
	}
	return c, true
}

func (fd *feed) closeReader() {
	if fd.reader != nil {
		fd.reader.Close()
		fd.reader = nil
	}
}

// endSegment drops the first segment, unless a batch in it stops the partition.
func (f *fetcher) endSegment(fd *feed, r *records.Reader) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if fd.unreadable = f.unreadable(r); fd.unreadable != nil {
		if f.reportTrouble(); f.ctx.Err() == nil {
			f.fetches.Go(func() { f.awaitDeletion(fd, r.Position()) })
		}
		return
	}
	fd.buffered -= fd.segments[0].size()
	fd.segments[0] = segment{}
	if fd.segments = fd.segments[1:]; fd.paused && !fd.full(f.readAhead()) {
		fd.behind = true
		f.dispatch()
	}
}

// awaitDeletion lets a feed go on once the offset that it cannot read has left the log.
func (f *fetcher) awaitDeletion(fd *feed, offset int64) {
	ctx, done := context.WithCancel(f.ctx)
	defer done()
	every(ctx, watchInterval, nil, func() {
		oldest, err := f.cluster.oldest(ctx, fd.cursor.at)
		f.mu.Lock()
		defer f.mu.Unlock()
		if _, wanted := f.feeds[fd]; !wanted {
			done()
		} else if start := oldest[fd.cursor.at]; err == nil && start > offset {
			first := &fd.segments[0]
			first.span.From = min(start, first.span.Next)
			first.gap, fd.unreadable = &gap{offset, first.span.From}, nil
			f.reportTrouble()
			signal(fd.ready)
			done()
		}
	})
}
