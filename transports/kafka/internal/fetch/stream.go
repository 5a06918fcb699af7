package fetch

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/records"
	"github.com/lanebus/lanebus/transports/kafka/internal/topology"
	"github.com/lanebus/lanebus/transports/kafka/internal/wire"
)

// Stream is one partition that a fetcher reads ahead. What it holds stays packed
// until its one consumer asks for the next chunk.
type Stream struct {
	topic   string      // that its messages are delivered under
	topicID sarama.Uuid // of the topic in which the cursor has its place
	ready   chan struct{}

	// These belong to the fetch in progress, while the stream is busy.
	cursor    cursor
	read      conn.Position // above the cursor, if an earlier owner got further
	validated bool          // against the leader of the cursor's epoch
	fetchedAt time.Time

	// These belong to the consumer.
	reader *records.Reader // of the first completed fetch
	opened time.Time       // when that reader was made
	slabs  wire.Slabs
	warned bool

	// The fetcher's mutex guards these.
	completed  []completedFetch
	buffered   int
	busy       bool
	paused     bool // for lack of room
	behind     bool // the broker is thought to have more
	quick      bool // its consumer read the last completed fetch at quickByte or faster
	emptyPolls int  // in a row
	near       nearest
	failures   int
	failingAt  time.Time
	err        error
	unreadable error // of the first completed fetch
}

// NewStream starts at an offset of a partition that has been read up to read. It signals
// ready when it has a chunk.
func NewStream(topic string, topicID sarama.Uuid, at conn.TopicPartition, offset int64, read conn.Position, ready chan struct{}) *Stream {
	return &Stream{topic: topic, topicID: topicID, cursor: cursor{at: at, offset: offset}, read: read, ready: ready}
}

// completedFetch is what one fetch brought, or a gap that ends where its empty span starts.
type completedFetch struct {
	span  records.Span
	epoch int32
	gap   *Gap
}

// completedOverhead keeps a trickle of tiny fetches from holding more than their size says.
const completedOverhead = 128

func (s *completedFetch) size() int { return completedOverhead + s.span.Size() }

// full lets one fetch run beside the completed one that is being read. It needs the fetcher's mutex.
func (st *Stream) full(share int) bool {
	if st.wellAhead() {
		share = int(sparingShare(int32(share)))
	}
	return len(st.completed) > 1 && st.buffered >= share
}

// quickByte is 4 MB a second, at which a quarter of the largest share lasts for 65 ms.
const quickByte = 250 * time.Nanosecond

// wellAhead reports that a [sparingShare] will do, so that a slow consumer does not hold
// seconds of its backlog. A stream that has run dry asks in full, which gets it past a
// distant broker or a large batch. It needs the fetcher's mutex.
func (st *Stream) wellAhead() bool { return len(st.completed) > 0 && !st.quick }

func sparingShare(share int32) int32 { return max(share/4, minReadAheadBytes) }

// push needs the fetcher's mutex.
func (st *Stream) push(s completedFetch) {
	s.epoch = st.read.Epoch
	st.completed = append(st.completed, s)
	st.buffered += s.size()
	conn.Signal(st.ready)
}

// Next decodes the stream's next chunk, if it has one.
func (f *Fetcher) Next(st *Stream) (Chunk, bool) {
	f.mu.Lock()
	if len(st.completed) == 0 || st.unreadable != nil {
		f.mu.Unlock()
		return Chunk{}, false
	}
	first := st.completed[0]
	st.completed[0].gap = nil
	f.mu.Unlock()

	if first.gap != nil {
		return Chunk{Gap: first.gap, Next: first.span.From, Epoch: first.epoch}, true
	}
	if st.reader == nil {
		st.reader, st.opened = records.NewReader(first.span, f.MaxUnpacked), time.Now()
	}
	c, r, more := Chunk{Epoch: first.epoch}, st.reader, true
	decoder := wire.Decoder{Topic: st.topic, With: f.Marshaler, Slabs: &st.slabs}
	for size := 0; len(c.Deliveries) < chunkDeliveries && size < chunkBytes; {
		if more = r.Next(); !more {
			break
		}
		if id := r.SoleHeader(transports.HeaderID); id != nil {
			if key, value, stamp := r.Key(), r.Value(), r.Time(); decoder.IsPlain(key, value, stamp) {
				decoder.DeliverPlain(c.add(), id, key, value, stamp, r.Offset)
				size += len(id) + len(key) + len(value)
				continue
			}
		}
		if record := (wire.Stored{Record: r.Record(), At: st.cursor.at, Offset: r.Offset, Stamp: r.Time()}); !wire.IsRemoval(record) {
			decoder.Deliver(c.add(), &record)
			size += wire.RecordSize(record.Record)
		}
	}
	c.Next = r.Position()
	if r.Oversized() && !st.warned {
		st.warned = true
		f.Cluster.Log.Warn("kafka: a batch unpacks past max_unpacked_bytes, and is read in pieces, which may be slow; have its producer send smaller ones",
			"topic", st.cursor.at.Topic, "partition", st.cursor.at.Partition, "offset", c.Next, "limit", f.MaxUnpacked)
	}
	if !more {
		st.closeReader()
		f.dropFirst(st, r)
	}
	return c, true
}

func (st *Stream) closeReader() {
	if st.reader != nil {
		st.reader.Close()
		st.reader = nil
	}
}

// dropFirst drops the first completed fetch, unless a batch in it stops the partition.
func (f *Fetcher) dropFirst(st *Stream, r *records.Reader) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if st.unreadable = f.unreadable(r); st.unreadable != nil {
		if f.reportTrouble(); f.ctx.Err() == nil {
			f.fetches.Go(func() { f.awaitDeletion(st, r.Position()) })
		}
		return
	}
	size := st.completed[0].size()
	st.buffered, st.quick = st.buffered-size, time.Since(st.opened) <= time.Duration(size)*quickByte
	st.completed[0].span.Recycle()
	st.completed[0] = completedFetch{}
	if st.completed = st.completed[1:]; st.paused && !st.full(f.readAhead()) {
		st.behind = true
		f.dispatch()
	}
}

// awaitDeletion lets a stream go on once the offset that it cannot read has left the log.
func (f *Fetcher) awaitDeletion(st *Stream, offset int64) {
	ctx, done := context.WithCancel(f.ctx)
	defer done()
	conn.Every(ctx, topology.WatchInterval, nil, func() {
		oldest, err := Oldest(ctx, f.Cluster, st.cursor.at)
		f.mu.Lock()
		defer f.mu.Unlock()
		if _, wanted := f.streams[st]; !wanted {
			done()
		} else if start := oldest[st.cursor.at]; err == nil && start > offset {
			first := &st.completed[0]
			first.span.From = min(start, first.span.Next)
			first.gap, st.unreadable = &Gap{offset, first.span.From}, nil
			f.reportTrouble()
			conn.Signal(st.ready)
			done()
		}
	})
}

// A chunk is small beside a fetch, because it is all that a partition holds decoded
// outside its window.
const (
	chunkDeliveries = 256
	chunkBytes      = 256 << 10
)

// Chunk is a stretch of one partition, or the news of a gap before Next.
type Chunk struct {
	Deliveries []transports.Delivery
	Next       int64 // where the following chunk starts
	Epoch      int32 // of the position that its stream had read to
	Gap        *Gap

	pooled *chunkSpace
}

// Gap says that the offsets between From and To are gone. Either the log now starts
// at To, or it was cut short there, and holds other records from there on.
type Gap struct{ From, To int64 }

// IsCut reports whether the log was cut short.
func (g Gap) IsCut() bool { return g.To <= g.From }

type chunkSpace [chunkDeliveries]transports.Delivery

var chunkSpaces = sync.Pool{New: func() any { return new(chunkSpace) }}

// add returns a new last delivery, which is zero.
func (c *Chunk) add() *transports.Delivery {
	if c.pooled == nil {
		c.pooled = chunkSpaces.Get().(*chunkSpace)
		c.Deliveries = c.pooled[:0]
	}
	c.Deliveries = c.Deliveries[:len(c.Deliveries)+1]
	return &c.Deliveries[len(c.Deliveries)-1]
}

// Recycle is for a chunk whose deliveries have all been passed on and cleared.
func (c *Chunk) Recycle() {
	if c.pooled != nil {
		chunkSpaces.Put(c.pooled)
	}
	*c = Chunk{}
}
