package kafka

import (
	"errors"
	"time"

	"github.com/lanebus/lanebus/transports/kafka/internal/records"
)

// This file keeps a feed's offsets from being used in a log that they are not of.

// replaceTime is less than it takes to delete a topic, create it and fill it.
const replaceTime = 100 * time.Millisecond

// topicLookup holds the topics that have been described since a response came.
type topicLookup map[string]*layout

// checkTopic refuses what was fetched from a new topic of the same name, until
// the reader's [topicWatch] sees that too. Deleting a topic fails its fetches, so
// it need only be looked up afresh after a failure or a pause.
func (f *fetcher) checkTopic(fd *feed, described topicLookup, afresh bool) error {
	topic := fd.cursor.at.topic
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
	if l.err == nil && replaced(fd.topicID, l.id) {
		return errReplaced
	}
	return l.err
}

// validate compares the feeds that have a new leader, or have failed, with the log
// at addr, and moves back those whose log was cut short. It returns the failures.
func (f *fetcher) validate(addr string, feeds []*feed) map[*feed]error {
	probes := map[topicPartition]probe{}
	for _, fd := range feeds {
		if !fd.validated {
			probes[fd.cursor.at] = probe{fd.read, fd.cursor.leaderEpoch}
		}
	}
	if len(probes) == 0 {
		return nil
	}
	verdicts, err := f.cluster.validate(f.ctx, addr, probes)
	errs := map[*feed]error{}
	for _, fd := range feeds {
		if fd.validated {
			continue
		}
		if errs[fd] = err; err == nil {
			errs[fd] = f.follow(fd, verdicts[fd.cursor.at])
		}
		fd.validated = errs[fd] == nil
	}
	return errs
}

func (f *fetcher) follow(fd *feed, v verdict) error {
	// For a while that may be a broker that lags. After that, the cluster has been
	// put back to an earlier state, and nothing is known of its log.
	if errors.Is(v.err, errEpochAhead) && errors.Is(fd.err, errEpochAhead) && time.Since(fd.failingAt) > settleTimeout {
		v = verdict{intact: position{-1, noEpoch}}
	}
	if v.err != nil {
		return v.err
	}
	if v.intact.offset == fd.read.offset {
		if v.intact != fd.read {
			fd.read = v.intact
			f.moveTo(fd, fd.cursor.offset, nil) // for the commit to have the epoch too
		}
		return nil
	}
	resume := v.intact
	switch {
	case v.exact:
	case fd.cursor.offset <= v.intact.offset:
		resume = position{fd.cursor.offset, fd.cursor.leaderEpoch}
	default:
		oldest, err := f.cluster.oldest(f.ctx, fd.cursor.at)
		if err != nil {
			return err
		}
		resume = position{min(oldest[fd.cursor.at], fd.cursor.offset), fd.cursor.leaderEpoch}
	}
	return f.cut(fd, resume)
}

// cut forgets what the feed has read from a position on.
func (f *fetcher) cut(fd *feed, at position) error {
	if err := f.checkTopic(fd, topicLookup{}, true); err != nil {
		return err
	}
	f.cluster.log.Warn("kafka: the log was cut short, as by a power cut or an unclean election; what it holds from the offset given is read anew",
		"topic", fd.cursor.at.topic, "partition", fd.cursor.at.partition, "was_read_to", fd.read.offset, "offset", at.offset)
	lost := &gap{fd.read.offset, at.offset}
	fd.read = at
	f.moveTo(fd, min(fd.cursor.offset, at.offset), lost)
	return nil
}

// reenter moves a feed whose offset is outside the log to the oldest record.
func (f *fetcher) reenter(fd *feed) {
	c, at, from := f.cluster, fd.cursor.at, fd.cursor.offset
	oldest, ends, err := c.retained(f.ctx, at)
	if err != nil || from >= oldest[at] && from <= ends[at] {
		return
	}
	// A cut that the broker can place is for the next validation to follow.
	led := c.leader(at)
	if v := c.validateOne(f.ctx, at, fd.read); v.err != nil || v.intact.offset < fd.read.offset {
		return
	}
	start := position{oldest[at], led.epoch}
	if from > ends[at] {
		_ = f.cut(fd, start) // if it fails, so does the next fetch
		return
	}
	if start.offset > fd.read.offset {
		fd.read = start
	}
	f.moveTo(fd, start.offset, &gap{from, start.offset})
}

func (f *fetcher) moveTo(fd *feed, offset int64, passing *gap) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fd.cursor.offset, fd.behind = offset, true
	fd.push(segment{span: records.Span{From: offset, Next: offset}, gap: passing})
}
