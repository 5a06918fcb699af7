// Package fetch reads partitions in bounded memory, and notices a log that was cut
// short or replaced. It knows nothing of groups.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/records"
)

const (
	pollWait = 250 * time.Millisecond

	// A partition is not fetched while it has its share of readAheadBytes waiting.
	readAheadBytes    = 16 << 20
	minReadAheadBytes = 64 << 10
)

// Fetcher keeps streams filled. Each broker gets one long poll for all the streams
// that have room. A stream with a backlog that gets room during that poll is
// fetched beside it, so that it does not wait for the quiet ones.
type Fetcher struct {
	*Source
	ctx     context.Context //nolint:containedctx // bounds the fetches that it starts
	cancel  context.CancelFunc
	trouble func(error) // told of a lasting failure, and with nil of its end
	fetches sync.WaitGroup

	mu       sync.Mutex
	streams  map[*Stream]struct{}
	inFlight map[fetchKey]bool
	recalls  map[fetchKey]chan struct{} // of the polls in flight that may be shared
	troubled bool
}

type fetchKey struct {
	route
	poll bool
}

// NewFetcher returns a fetcher with no streams, which works until ctx ends.
func (s *Source) NewFetcher(ctx context.Context, trouble func(error)) *Fetcher {
	f := &Fetcher{Source: s, trouble: trouble, streams: map[*Stream]struct{}{}, inFlight: map[fetchKey]bool{}, recalls: map[fetchKey]chan struct{}{}}
	f.ctx, f.cancel = context.WithCancel(ctx)
	if s.Rack != "" {
		f.fetches.Go(func() { conn.Every(f.ctx, auditInterval, nil, f.audit) })
	}
	return f
}

// Add starts to fill the streams.
func (f *Fetcher) Add(streams ...*Stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, st := range streams {
		st.behind = true
		f.streams[st] = struct{}{}
	}
	f.dispatch()
}

// Remove is for the stream's consumer to call.
func (f *Fetcher) Remove(st *Stream) {
	st.closeReader()
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.streams, st)
	st.completed = nil
	for _, recall := range f.recalls {
		conn.Signal(recall)
	}
	f.reportTrouble()
}

// Close waits for the fetches in progress, which it cancels.
func (f *Fetcher) Close() {
	f.mu.Lock()
	f.cancel()
	f.mu.Unlock()
	f.fetches.Wait()
}

// readAhead is each stream's share. It needs the mutex.
func (f *Fetcher) readAhead() int {
	return min(max(readAheadBytes/max(len(f.streams), 1), minReadAheadBytes), fetchPartitionBytes)
}

// dispatch starts every fetch that is due. It needs the mutex.
func (f *Fetcher) dispatch() {
	if f.ctx.Err() != nil {
		return
	}
	due, share := map[fetchKey][]*Stream{}, f.readAhead()
	for st := range f.streams {
		if st.paused = st.full(share); st.busy || st.paused {
			continue
		}
		led := f.Cluster.Leader(st.cursor.at)
		key := fetchKey{f.routeOf(st, led), true}
		if f.inFlight[key] && st.behind {
			key.poll = false
		}
		if !f.inFlight[key] {
			st.validated = st.validated && st.cursor.leaderEpoch == led.Epoch
			st.busy, st.cursor.leaderEpoch, st.cursor.sparing = true, led.Epoch, st.wellAhead()
			due[key] = append(due[key], st)
		} else {
			conn.Signal(f.recalls[key]) // a shared poll is too long to wait for
		}
	}
	for key, streams := range due {
		f.inFlight[key] = true
		var recall chan struct{}
		if key.poll && f.Shared != nil && !slices.ContainsFunc(streams, func(st *Stream) bool { return st.emptyPolls < quietPolls }) {
			recall = make(chan struct{}, 1)
			f.recalls[key] = recall
		}
		f.fetches.Go(func() { f.serve(key, int32(share), streams, recall) })
	}
}

func (f *Fetcher) serve(key fetchKey, size int32, streams []*Stream, recall <-chan struct{}) {
	// A stream that fails its validation must not wait out the others' poll.
	valid, invalid := f.sift(streams, f.validate(key.addr, streams))
	if len(invalid) > 0 {
		f.fetches.Go(func() { f.recoverStreams(invalid) })
	}
	fetched, failed := f.sift(valid, f.fetch(key, size, valid, recall))
	if f.caughtUp(fetched) {
		// The handler goes first. The next poll wakes the broker, and could only wait there.
		runtime.Gosched()
	}
	f.release(fetched, &key)
	if len(failed) > 0 {
		f.recoverStreams(failed)
	}
}

// caughtUp reports that the streams have something new, and the broker nothing more.
func (f *Fetcher) caughtUp(streams []*Stream) (news bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, st := range streams {
		if st.behind {
			return false
		}
		news = news || len(st.completed) > 0
	}
	return news
}

func (f *Fetcher) sift(streams []*Stream, errs map[*Stream]error) (sound, failed []*Stream) {
	for _, st := range streams {
		if err := errs[st]; err != nil {
			f.note(st, err)
			failed = append(failed, st)
		} else {
			sound = append(sound, st)
		}
	}
	return sound, failed
}

// fetch returns the failures.
func (f *Fetcher) fetch(key fetchKey, size int32, streams []*Stream, recall <-chan struct{}) map[*Stream]error {
	if len(streams) == 0 {
		return nil
	}
	cursors := make([]*cursor, len(streams))
	for i, st := range streams {
		cursors[i] = &st.cursor
	}
	asked := time.Now()
	res, fetchErr := f.request(key, size, cursors, recall)
	if res == nil && fetchErr == nil {
		return nil
	}
	errs, topics := map[*Stream]error{}, topicLookup{}
	for _, st := range streams {
		err := fetchErr
		if err == nil {
			err = f.checkTopic(st, topics, st.err != nil || asked.Sub(st.fetchedAt) > replaceTime)
		}
		if err == nil {
			err = f.fill(st, key.route, res, asked)
		}
		switch {
		case err == nil:
			f.note(st, nil)
		case key.follower:
			f.fallBack(st, err)
		default:
			errs[st] = err
		}
	}
	return errs
}

// request shares a poll that has a recall, if it can. It returns nothing if that is recalled.
func (f *Fetcher) request(key fetchKey, size int32, cursors []*cursor, recall <-chan struct{}) (*records.Response, error) {
	if recall != nil {
		r := &rider{cursors: cursors}
		if round := f.Shared.board(f.Cluster, key.route, r); round != nil {
			return f.Shared.ride(f.ctx, round, r, recall)
		}
	}
	var wait time.Duration
	if key.poll {
		wait = pollWait
	}
	return fetchVia(f.ctx, f.Cluster, key.route, wait, size, cursors...)
}

func (f *Fetcher) fill(st *Stream, from route, res *records.Response, asked time.Time) error {
	span, end, err := st.cursor.advance(res)
	if err != nil {
		return err
	}
	moved := span.Next > span.From
	if st.fetchedAt = time.Now(); moved && span.Next >= st.read.Offset {
		st.read = conn.Position{Offset: span.Next, Epoch: span.Epoch}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if st.behind = span.Next < end && (moved || span.CutShort > 0); moved {
		st.push(completedFetch{span: span})
	}
	if st.emptyPolls++; moved || st.behind {
		st.emptyPolls = 0
	}
	if from.rack != "" {
		if p := res.Partitions[st.cursor.key()]; p != nil {
			f.steer(st, from, p.Preferred, end, asked)
		}
	}
	return nil
}

func (f *Fetcher) release(streams []*Stream, key *fetchKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, st := range streams {
		st.busy = false
	}
	if key != nil {
		delete(f.inFlight, *key)
		delete(f.recalls, *key)
	}
	f.dispatch()
}

// recoverStreams waits, looks for new leaders, moves the streams whose offset is gone, and releases them.
func (f *Fetcher) recoverStreams(streams []*Stream) {
	defer f.release(streams, nil)
	if !conn.RetryBackoff.Wait(f.ctx, streams[0].failures) {
		return
	}
	parts := make([]conn.TopicPartition, len(streams))
	for i, st := range streams {
		parts[i] = st.cursor.at
	}
	f.Cluster.Refresh(f.ctx, parts...)
	for _, st := range streams {
		if st.validated = false; errors.Is(st.err, sarama.ErrOffsetOutOfRange) {
			f.reenter(st)
		}
	}
}

func (f *Fetcher) note(st *Stream, err error) {
	if err == nil && st.failures == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if st.err, st.emptyPolls = err, 0; err == nil {
		st.failures = 0
	} else if st.failures++; st.failures == 1 {
		st.failingAt = time.Now()
	}
	f.reportTrouble()
}

// reportTrouble needs the mutex.
func (f *Fetcher) reportTrouble() {
	if f.ctx.Err() != nil {
		return
	}
	for st := range f.streams {
		err := st.unreadable
		if err == nil && time.Since(st.failingAt) > conn.TroubleAfter {
			err = st.err
		}
		if err != nil {
			f.troubled = true
			f.trouble(fmt.Errorf("kafka: read %v: %w", st.cursor.at, err))
			return
		}
	}
	if f.troubled {
		f.troubled = false
		f.trouble(nil)
	}
}
