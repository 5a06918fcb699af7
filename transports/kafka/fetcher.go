package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

const (
	pollWait = 250 * time.Millisecond

	// A partition is not fetched while it has readAheadBytes waiting.
	readAheadBytes   = 1 << 20
	deliveryOverhead = 160
)

var errReplaced = errors.New("the topic was deleted and created again")

// feed is one partition that a fetcher reads ahead.
type feed struct {
	cursor cursor // belongs to the fetch in progress, while busy
	topic  string // that its messages are delivered under
	ready  chan struct{}

	topicID sarama.Uuid // of the topic in which the cursor has its place

	chunks    []chunk
	buffered  int
	busy      bool
	behind    bool // the broker is thought to have more
	failures  int
	failingAt time.Time
	err       error
}

// fetcher keeps feeds filled. Each broker gets one long poll for all the feeds
// that have room. A feed with a backlog that gets room during that poll is
// fetched beside it, so that it does not wait for the quiet ones.
type fetcher struct {
	t       *Transport
	ctx     context.Context //nolint:containedctx // bounds the fetches that it starts
	cancel  context.CancelFunc
	trouble func(error) // told of a lasting failure, and with nil of its end
	fetches sync.WaitGroup

	mu       sync.Mutex
	feeds    map[*feed]struct{}
	slots    map[fetchSlot]bool
	troubled bool
}

type fetchSlot struct {
	addr string
	poll bool
}

func newFetcher(ctx context.Context, t *Transport, trouble func(error)) *fetcher {
	f := &fetcher{t: t, trouble: trouble, feeds: map[*feed]struct{}{}, slots: map[fetchSlot]bool{}}
	f.ctx, f.cancel = context.WithCancel(ctx)
	return f
}

func (f *fetcher) add(feeds ...*feed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, fd := range feeds {
		fd.behind = true
		f.feeds[fd] = struct{}{}
	}
	f.dispatch()
}

func (f *fetcher) remove(fd *feed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.feeds, fd)
	fd.chunks = nil
	f.reportTrouble()
}

// next gives back the chunk that the caller has used up, and takes another.
func (f *fetcher) next(fd *feed, used chunk) (chunk, bool) {
	used.recycle()
	f.mu.Lock()
	defer f.mu.Unlock()
	wasFull := fd.buffered >= readAheadBytes
	if fd.buffered -= used.size; wasFull && fd.buffered < readAheadBytes {
		fd.behind = true
		f.dispatch()
	}
	if len(fd.chunks) == 0 {
		return chunk{}, false
	}
	c := fd.chunks[0]
	fd.chunks[0] = chunk{}
	fd.chunks = fd.chunks[1:]
	return c, true
}

func (f *fetcher) close() {
	f.mu.Lock()
	f.cancel()
	f.mu.Unlock()
	f.fetches.Wait()
}

// dispatch starts every fetch that is due. It needs the mutex.
func (f *fetcher) dispatch() {
	if f.ctx.Err() != nil {
		return
	}
	due := map[fetchSlot][]*feed{}
	for fd := range f.feeds {
		if fd.busy || fd.buffered >= readAheadBytes {
			continue
		}
		slot := fetchSlot{f.t.cluster.leader(fd.cursor.at).addr, true}
		if f.slots[slot] && fd.behind {
			slot.poll = false
		}
		if !f.slots[slot] {
			fd.busy = true
			due[slot] = append(due[slot], fd)
		}
	}
	for slot, feeds := range due {
		f.slots[slot] = true
		f.fetches.Go(func() { f.fetch(slot, feeds) })
	}
}

func (f *fetcher) fetch(slot fetchSlot, feeds []*feed) {
	cursors := make([]*cursor, len(feeds))
	for i, fd := range feeds {
		cursors[i] = &fd.cursor
	}
	var wait time.Duration
	if slot.poll {
		wait = pollWait
	}
	res, fetchErr := f.t.cluster.fetch(f.ctx, slot.addr, wait, cursors...)
	var failed, fetched []*feed
	for _, fd := range feeds {
		err := fetchErr
		if err == nil {
			err = f.checkTopic(fd)
		}
		if err == nil {
			err = f.fill(fd, res)
		}
		if f.note(fd, err); err != nil {
			failed = append(failed, fd)
		} else {
			fetched = append(fetched, fd)
		}
	}
	f.release(fetched, &slot)
	if len(failed) > 0 {
		f.mend(failed)
		f.release(failed, nil)
	}
}

// checkTopic refuses what was fetched from a new topic of the same name, until
// the reader's [topicWatch] sees that too. Deleting a topic fails its fetches,
// so the topic is looked up afresh only after a failure.
func (f *fetcher) checkTopic(fd *feed) error {
	topic := fd.cursor.at.topic
	l := f.t.cluster.known(topic)
	if fd.err != nil {
		layouts, err := f.t.cluster.describe(f.ctx, topic)
		if err != nil {
			return err
		}
		l = layouts[0]
	}
	if l.err == nil && replaced(fd.topicID, l.id) {
		return errReplaced
	}
	return l.err
}

func (f *fetcher) fill(fd *feed, res *sarama.FetchResponse) error {
	var c chunk
	at, from := fd.cursor.at, fd.cursor.offset
	left := countRecords(res.GetBlock(at.topic, at.partition))
	end, err := fd.cursor.read(res, func(r stored) bool {
		if isMarks(r) {
			return true
		}
		if len(c.deliveries) == chunkDeliveries {
			f.mu.Lock()
			fd.push(c, r.offset)
			f.mu.Unlock()
			c, left = chunk{}, left-chunkDeliveries
		}
		if c.deliveries == nil {
			c = newChunk(left)
		}
		c.deliveries = append(c.deliveries, f.t.deliver(fd.topic, r))
		c.size += deliveryOverhead + recordSize(r.Record)
		return true
	})
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	fd.behind = fd.cursor.offset < end && fd.cursor.offset > from
	if fd.cursor.offset > from {
		fd.push(c, fd.cursor.offset)
	}
	return nil
}

// countRecords is a guess, as it leaves out the legacy format.
func countRecords(block *sarama.FetchResponseBlock) (n int) {
	if block == nil {
		return 0
	}
	for _, records := range block.RecordsSet {
		if records.RecordBatch != nil {
			n += len(records.RecordBatch.Records)
		}
	}
	return n
}

// push needs the fetcher's mutex.
func (fd *feed) push(c chunk, next int64) {
	c.next, c.size = next, c.size+deliveryOverhead
	fd.chunks = append(fd.chunks, c)
	fd.buffered += c.size
	signal(fd.ready)
}

func (f *fetcher) release(feeds []*feed, slot *fetchSlot) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, fd := range feeds {
		fd.busy = false
	}
	if slot != nil {
		delete(f.slots, *slot)
	}
	f.dispatch()
}

// mend waits, looks for new leaders, and moves the feeds whose offset is gone.
func (f *fetcher) mend(feeds []*feed) {
	if !settling.Wait(f.ctx, feeds[0].failures) {
		return
	}
	parts := make([]topicPartition, len(feeds))
	for i, fd := range feeds {
		parts[i] = fd.cursor.at
	}
	c := f.t.cluster
	c.refresh(f.ctx, parts...)
	for _, fd := range feeds {
		if !errors.Is(fd.err, sarama.ErrOffsetOutOfRange) {
			continue
		}
		at, from := fd.cursor.at, fd.cursor.offset
		if oldest, ends, err := c.retained(f.ctx, at); err == nil && (from < oldest[at] || from > ends[at]) {
			f.mu.Lock()
			fd.cursor.offset, fd.behind = oldest[at], true
			fd.push(chunk{gap: true, gapFrom: from}, oldest[at])
			f.mu.Unlock()
		}
	}
}

func (f *fetcher) note(fd *feed, err error) {
	if err == nil && fd.failures == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if fd.err = err; err == nil {
		fd.failures = 0
	} else if fd.failures++; fd.failures == 1 {
		fd.failingAt = time.Now()
	}
	f.reportTrouble()
}

func (f *fetcher) reportTrouble() {
	if f.ctx.Err() != nil {
		return
	}
	for fd := range f.feeds {
		if fd.err != nil && time.Since(fd.failingAt) > troubleAfter {
			f.troubled = true
			f.trouble(fmt.Errorf("kafka: read %v: %w", fd.cursor.at, fd.err))
			return
		}
	}
	if f.troubled {
		f.troubled = false
		f.trouble(nil)
	}
}
