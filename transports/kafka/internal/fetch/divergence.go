package fetch

import (
	"errors"
	"time"

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/records"
	"github.com/lanebus/lanebus/transports/kafka/internal/topology"
)

// This file keeps a stream's offsets from being used in a log that they are not of.

// replaceTime is less than it takes to delete a topic, create it and fill it.
const replaceTime = 100 * time.Millisecond

// topicLookup holds the topics that have been described since a response came.
type topicLookup map[string]*conn.Layout

// checkTopic refuses what was fetched from a new topic of the same name, until
// the reader's [topology.TopicWatch] sees that too. Deleting a topic fails its fetches, so
// it need only be looked up afresh after a failure or a pause.
func (f *Fetcher) checkTopic(st *Stream, described topicLookup, afresh bool) error {
	topic := st.cursor.at.Topic
	l := described[topic]
	switch {
	case l != nil:
	case afresh:
		layouts, err := f.Cluster.Describe(f.ctx, topic)
		if err != nil {
			return err
		}
		l, described[topic] = layouts[0], layouts[0]
	default:
		l = f.Cluster.Known(topic)
	}
	if l.Err == nil && topology.Replaced(st.topicID, l.ID) {
		return topology.ErrReplaced
	}
	return l.Err
}

// validate compares the streams that have a new leader, or have failed, with the log
// at addr, and moves back those whose log was cut short. It returns the failures.
func (f *Fetcher) validate(addr string, streams []*Stream) map[*Stream]error {
	probes := map[conn.TopicPartition]probe{}
	for _, st := range streams {
		if !st.validated {
			probes[st.cursor.at] = probe{st.read, st.cursor.leaderEpoch}
		}
	}
	if len(probes) == 0 {
		return nil
	}
	verdicts, err := validate(f.ctx, f.Cluster, addr, probes)
	errs := map[*Stream]error{}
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

func (f *Fetcher) follow(st *Stream, v Verdict) error {
	// For a while that may be a broker that lags. After that, the cluster has been
	// put back to an earlier state, and nothing is known of its log.
	if errors.Is(v.Err, errEpochAhead) && errors.Is(st.err, errEpochAhead) && time.Since(st.failingAt) > conn.RetryTimeout {
		v = Verdict{Intact: conn.Position{Offset: -1, Epoch: conn.NoEpoch}}
	}
	if v.Err != nil {
		return v.Err
	}
	if v.Intact.Offset == st.read.Offset {
		if v.Intact != st.read {
			st.read = v.Intact
			f.moveTo(st, st.cursor.offset, nil) // for the commit to have the epoch too
		}
		return nil
	}
	resume := v.Intact
	switch {
	case v.exact:
	case st.cursor.offset <= v.Intact.Offset:
		resume = conn.Position{Offset: st.cursor.offset, Epoch: st.cursor.leaderEpoch}
	default:
		oldest, err := Oldest(f.ctx, f.Cluster, st.cursor.at)
		if err != nil {
			return err
		}
		resume = conn.Position{Offset: min(oldest[st.cursor.at], st.cursor.offset), Epoch: st.cursor.leaderEpoch}
	}
	return f.cut(st, resume)
}

// cut forgets what the stream has read from a position on.
func (f *Fetcher) cut(st *Stream, at conn.Position) error {
	if err := f.checkTopic(st, topicLookup{}, true); err != nil {
		return err
	}
	f.Cluster.Log.Warn("kafka: the log was cut short, as by a power cut or an unclean election; what it holds from the offset given is read anew",
		"topic", st.cursor.at.Topic, "partition", st.cursor.at.Partition, "was_read_to", st.read.Offset, "offset", at.Offset)
	lost := &Gap{st.read.Offset, at.Offset}
	st.read = at
	f.moveTo(st, min(st.cursor.offset, at.Offset), lost)
	return nil
}

// reenter moves a stream whose offset is outside the log to the oldest record.
func (f *Fetcher) reenter(st *Stream) {
	c, at, from := f.Cluster, st.cursor.at, st.cursor.offset
	oldest, ends, err := Retained(f.ctx, c, at)
	if err != nil || from >= oldest[at] && from <= ends[at] {
		return
	}
	// A cut that the broker can place is for the next validation to follow.
	led := c.Leader(at)
	if v := ValidateOne(f.ctx, c, at, st.read); v.Err != nil || v.Intact.Offset < st.read.Offset {
		return
	}
	start := conn.Position{Offset: oldest[at], Epoch: led.Epoch}
	if from > ends[at] {
		_ = f.cut(st, start) // if it fails, so does the next fetch
		return
	}
	if start.Offset > st.read.Offset {
		st.read = start
	}
	f.moveTo(st, start.Offset, &Gap{from, start.Offset})
}

func (f *Fetcher) moveTo(st *Stream, offset int64, passing *Gap) {
	f.mu.Lock()
	defer f.mu.Unlock()
	st.cursor.offset, st.behind = offset, true
	st.push(completedFetch{span: records.Span{From: offset, Next: offset}, gap: passing})
}
