package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports/kafka/internal/records"
)

const (
	pollWait = 250 * time.Millisecond

	// A partition is not fetched while it has its share of readAheadBytes waiting.
	readAheadBytes    = 16 << 20
	minReadAheadBytes = 64 << 10
)

// fetcher keeps feeds filled. Each broker gets one long poll for all the feeds
// that have room. A feed with a backlog that gets room during that poll is
// fetched beside it, so that it does not wait for the quiet ones.
type fetcher struct {
	*source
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

// newFetcher returns a fetcher with no feeds, which works until ctx ends.
func (s *source) newFetcher(ctx context.Context, trouble func(error)) *fetcher {
	f := &fetcher{source: s, trouble: trouble, feeds: map[*feed]struct{}{}, slots: map[fetchSlot]bool{}}
	f.ctx, f.cancel = context.WithCancel(ctx)
	return f
}

// add starts to fill the feeds.
func (f *fetcher) add(feeds ...*feed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, fd := range feeds {
		fd.behind = true
		f.feeds[fd] = struct{}{}
	}
	f.dispatch()
}

// remove is for the feed's consumer to call.
func (f *fetcher) remove(fd *feed) {
	fd.closeReader()
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.feeds, fd)
	fd.segments = nil
	f.reportTrouble()
}

// close waits for the fetches in progress, which it cancels.
func (f *fetcher) close() {
	f.mu.Lock()
	f.cancel()
	f.mu.Unlock()
	f.fetches.Wait()
}

// readAhead is each feed's share. It needs the mutex.
func (f *fetcher) readAhead() int {
	return min(max(readAheadBytes/max(len(f.feeds), 1), minReadAheadBytes), fetchPartitionBytes)
}

// dispatch starts every fetch that is due. It needs the mutex.
func (f *fetcher) dispatch() {
	if f.ctx.Err() != nil {
		return
	}
	due, share := map[fetchSlot][]*feed{}, f.readAhead()
	for fd := range f.feeds {
		if fd.paused = fd.full(share); fd.busy || fd.paused {
			continue
		}
		led := f.cluster.leader(fd.cursor.at)
		slot := fetchSlot{led.addr, true}
		if f.slots[slot] && fd.behind {
			slot.poll = false
		}
		if !f.slots[slot] {
			fd.validated = fd.validated && fd.cursor.leaderEpoch == led.epoch
			fd.busy, fd.cursor.leaderEpoch = true, led.epoch
			due[slot] = append(due[slot], fd)
		}
	}
	for slot, feeds := range due {
		f.slots[slot] = true
		f.fetches.Go(func() { f.serve(slot, int32(share), feeds) })
	}
}

func (f *fetcher) serve(slot fetchSlot, size int32, feeds []*feed) {
	// A feed that fails its validation must not wait out the others' poll.
	valid, invalid := f.sift(feeds, f.validate(slot.addr, feeds))
	if len(invalid) > 0 {
		f.fetches.Go(func() { f.mend(invalid) })
	}
	fetched, failed := f.sift(valid, f.fetch(slot, size, valid))
	f.release(fetched, &slot)
	if len(failed) > 0 {
		f.mend(failed)
	}
}

func (f *fetcher) sift(feeds []*feed, errs map[*feed]error) (sound, failed []*feed) {
	for _, fd := range feeds {
		if err := errs[fd]; err != nil {
			f.note(fd, err)
			failed = append(failed, fd)
		} else {
			sound = append(sound, fd)
		}
	}
	return sound, failed
}

// fetch returns the failures.
func (f *fetcher) fetch(slot fetchSlot, size int32, feeds []*feed) map[*feed]error {
	if len(feeds) == 0 {
		return nil
	}
	cursors := make([]*cursor, len(feeds))
	for i, fd := range feeds {
		cursors[i] = &fd.cursor
	}
	var wait time.Duration
	if slot.poll {
		wait = pollWait
	}
	asked := time.Now()
	res, fetchErr := f.cluster.fetch(f.ctx, slot.addr, wait, size, cursors...)
	errs, topics := map[*feed]error{}, topicLookup{}
	for _, fd := range feeds {
		err := fetchErr
		if err == nil {
			err = f.checkTopic(fd, topics, fd.err != nil || asked.Sub(fd.fetchedAt) > replaceTime)
		}
		if err == nil {
			err = f.fill(fd, res)
		}
		if err != nil {
			errs[fd] = err
		} else {
			f.note(fd, nil)
		}
	}
	return errs
}

func (f *fetcher) fill(fd *feed, res *records.Response) error {
	span, end, err := fd.cursor.advance(res)
	if err != nil {
		return err
	}
	moved := span.Next > span.From
	if fd.fetchedAt = time.Now(); moved && span.Next >= fd.read.offset {
		fd.read = position{span.Next, span.Epoch}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if fd.behind = span.Next < end && (moved || span.CutShort > 0); moved {
		fd.push(segment{span: span})
	}
	return nil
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

// mend waits, looks for new leaders, moves the feeds whose offset is gone, and releases them.
func (f *fetcher) mend(feeds []*feed) {
	defer f.release(feeds, nil)
	if !settling.Wait(f.ctx, feeds[0].failures) {
		return
	}
	parts := make([]topicPartition, len(feeds))
	for i, fd := range feeds {
		parts[i] = fd.cursor.at
	}
	f.cluster.refresh(f.ctx, parts...)
	for _, fd := range feeds {
		if fd.validated = false; errors.Is(fd.err, sarama.ErrOffsetOutOfRange) {
			f.reenter(fd)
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

// reportTrouble needs the mutex.
func (f *fetcher) reportTrouble() {
	if f.ctx.Err() != nil {
		return
	}
	for fd := range f.feeds {
		err := fd.unreadable
		if err == nil && time.Since(fd.failingAt) > troubleAfter {
			err = fd.err
		}
		if err != nil {
			f.troubled = true
			f.trouble(fmt.Errorf("kafka: read %v: %w", fd.cursor.at, err))
			return
		}
	}
	if f.troubled {
		f.troubled = false
		f.trouble(nil)
	}
}
