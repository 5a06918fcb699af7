package kafka

import (
	"errors"
	"time"

	"github.com/lanebus/lanebus/transports/kafka/internal/records"
)

// This file keeps a stream's offsets from being used in a log that they are not of.

// replaceTime is less than it takes to delete a topic, create it and fill it.
const replaceTime = 100 * time.Millisecond

// topicLookup holds the topics that have been described since a response came.
type topicLookup map[string]*layout

// checkTopic refuses what was fetched from a new topic of the same name, until
// the reader's [topicWatch] sees that too. Deleting a topic fails its fetches, so
// it need only be looked up afresh after a failure or a pause.
func (f *fetcher) checkTopic(st *stream, described topicLookup, afresh bool) error {
	topic := st.cursor.at.topic
	l := described[topic]
	switch {
	case l != nil:
	case afresh:
		layouts, err := f.cluster.describe(f.ctx, topic)
		if err != nil {
			return err
		}
		l, described[topic] = layouts[0], layouts[0]
	default:
		l = f.cluster.known(topic)
	}
	if l.err == nil && replaced(st.topicID, l.id) {
		return errReplaced
	}
	return l.err
}

// validate compares the streams that have a new leader, or have failed, with the log
// at addr, and moves back those whose log was cut short. It returns the failures.
func (f *fetcher) validate(addr string, streams []*stream) map[*stream]error {
	probes := map[topicPartition]probe{}
	for _, st := range streams {
		if !st.validated {
			probes[st.cursor.at] = probe{st.read, st.cursor.leaderEpoch}
		}
	}
	if len(probes) == 0 {
		return nil
	}
	verdicts, err := f.cluster.validate(f.ctx, addr, probes)
	errs := map[*stream]error{}
	for _, st := range streams {
		if st.validated {
			continue
		}
		if errs[st] = err; err == nil {
			errs[st] = f.follow(st, verdicts[st.cursor.at])
		}
		st.validated = errs[st] == nil
	}
	return errs
}

func (f *fetcher) follow(st *stream, v verdict) error {
	// For a while that may be a broker that lags. After that, the cluster has been
	// put back to an earlier state, and nothing is known of its log.
	if errors.Is(v.err, errEpochAhead) && errors.Is(st.err, errEpochAhead) && time.Since(st.failingAt) > retryTimeout {
		v = verdict{intact: position{-1, noEpoch}}
	}
	if v.err != nil {
		return v.err
	}
	if v.intact.offset == st.read.offset {
		if v.intact != st.read {
			st.read = v.intact
			f.moveTo(st, st.cursor.offset, nil) // for the commit to have the epoch too
		}
		return nil
	}
	resume := v.intact
	switch {
	case v.exact:
	case st.cursor.offset <= v.intact.offset:
		resume = position{st.cursor.offset, st.cursor.leaderEpoch}
	default:
		oldest, err := f.cluster.oldest(f.ctx, st.cursor.at)
		if err != nil {
			return err
		}
		resume = position{min(oldest[st.cursor.at], st.cursor.offset), st.cursor.leaderEpoch}
	}
	return f.cut(st, resume)
}

// cut forgets what the stream has read from a position on.
func (f *fetcher) cut(st *stream, at position) error {
	if err := f.checkTopic(st, topicLookup{}, true); err != nil {
		return err
	}
	f.cluster.log.Warn("kafka: the log was cut short, as by a power cut or an unclean election; what it holds from the offset given is read anew",
		"topic", st.cursor.at.topic, "partition", st.cursor.at.partition, "was_read_to", st.read.offset, "offset", at.offset)
	lost := &gap{st.read.offset, at.offset}
	st.read = at
	f.moveTo(st, min(st.cursor.offset, at.offset), lost)
	return nil
}

// reenter moves a stream whose offset is outside the log to the oldest record.
func (f *fetcher) reenter(st *stream) {
	c, at, from := f.cluster, st.cursor.at, st.cursor.offset
	oldest, ends, err := c.retained(f.ctx, at)
	if err != nil || from >= oldest[at] && from <= ends[at] {
		return
	}
	// A cut that the broker can place is for the next validation to follow.
	led := c.leader(at)
	if v := c.validateOne(f.ctx, at, st.read); v.err != nil || v.intact.offset < st.read.offset {
		return
	}
	start := position{oldest[at], led.epoch}
	if from > ends[at] {
		_ = f.cut(st, start) // if it fails, so does the next fetch
		return
	}
	if start.offset > st.read.offset {
		st.read = start
	}
	f.moveTo(st, start.offset, &gap{from, start.offset})
}

func (f *fetcher) moveTo(st *stream, offset int64, passing *gap) {
	f.mu.Lock()
	defer f.mu.Unlock()
	st.cursor.offset, st.behind = offset, true
	st.push(completedFetch{span: records.Span{From: offset, Next: offset}, gap: passing})
}
