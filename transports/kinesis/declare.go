package kinesis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/transports"
)

// parallelReads bounds the shards or subscriptions that one call works on at once.
const parallelReads = 8

// DeclareTopic implements [transports.TopicDeclarer].
func (t *transport) DeclareTopic(ctx context.Context, name string, config transports.TopicConfig) error {
	return t.do(ctx, "declare", func(ctx context.Context) error {
		s, err := t.ensureStream(ctx, name, config)
		if err != nil {
			return err
		}
		return s.match(ctx, config)
	})
}

// Declare implements [transports.Transport]. A subscription is only items in the table,
// so it is created even with declare=false.
func (t *transport) Declare(ctx context.Context, sub transports.Subscription) error {
	return t.do(ctx, "declare", func(ctx context.Context) error {
		if sub.Queue != "" {
			return fmt.Errorf("%w: field Queue: Kinesis has no queues", errors.ErrUnsupported)
		}
		s, err := t.ensureStream(ctx, sub.Topic, sub.Config)
		if err == nil && !sub.Resuming {
			err = s.match(ctx, sub.Config)
		}
		if err != nil {
			return err
		}
		g := t.groupOf(sub)
		entry := keyOf(registry, g.id).with("topic", text(sub.Topic)).with("name", text(sub.Name)).with("group", text(sub.GroupID))
		if err := t.putCreating(ctx, entry); hasCode(err, codeValidation) {
			return fmt.Errorf("%w: want a table whose keys are the strings pk and sk: %w", transports.ErrMismatch, err)
		} else if err != nil {
			return err
		}
		if existing, err := g.get(ctx, g.rootKey()); err != nil || existing != nil {
			return err
		}
		from := transports.Target{Start: sub.Start, Time: sub.StartTime}
		if sub.Resuming {
			from = transports.Target{}
		}
		r, err := g.begin(ctx, s, from)
		if err != nil {
			return err
		}
		err = g.put(ctx, g.rootKey().with("epoch", text(r.epoch)).with("start", number(r.start.UnixMilli())).
			with("since", number(r.since.UnixMilli())).with("stream", number(r.streamCreated)).with("joins", number(0)), ifAbsent)
		if isConflict(err) {
			return nil // another process was first
		}
		return err
	})
}

// putCreating creates the table if that is missing.
func (t *transport) putCreating(ctx context.Context, i item) error {
	err := t.table.put(ctx, i, "")
	if errors.Is(err, transports.ErrNotFound) && !t.settings.NoDeclare {
		if err = t.table.create(ctx); err == nil {
			err = t.table.put(ctx, i, "")
		}
	}
	return err
}

// begin prepares a new epoch, which takes effect when the caller stores its root.
func (g group) begin(ctx context.Context, s *stream, from transports.Target) (r root, err error) {
	r = root{epoch: rand.Text()[:12], since: s.now(), streamCreated: s.created.Unix()}
	var ends map[string]checkpoint
	if r.start, ends, err = s.locate(ctx, from); err != nil {
		return r, err
	}
	if r.start.After(s.created) && r.start.Before(r.since) && r.since.Sub(r.start) < s.retention {
		r.since = r.start // all from then on is kept now, so it is a gap if any of it expires
	}
	for id, end := range ends {
		if err := g.put(ctx, g.key(r.leasePrefix(s)+id).with("checkpoint", text(end.marshal())), ""); err != nil {
			return r, err
		}
	}
	return r, nil
}

// locate returns the time to read from, and checkpoints for the shards that begin later than that.
//
// An iterator for the latest record cannot be stored, and a time alone would trust this
// machine's clock with messages. So it reads the last few seconds, to find each shard's end.
func (s *stream) locate(ctx context.Context, target transports.Target) (start time.Time, ends map[string]checkpoint, err error) {
	// A time that may be past already is waited for: to take it for the end would skip what came since.
	if ahead := target.Time.Sub(s.now()); ahead > 0 && ahead <= s.doubt && !sleep(ctx, ahead) {
		return start, nil, context.Cause(ctx)
	}
	now := s.now()
	switch {
	case target.Offsets != nil:
		return start, nil, errNoOffsets
	case target.Start != transports.Latest && !target.Time.After(now):
		return target.Time, nil, nil
	}
	start = now.Add(-clockError)
	shards, err := s.shards(ctx)
	if err != nil {
		return start, nil, err
	}
	found := make([]checkpoint, len(shards))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(parallelReads)
	for i, sh := range shards {
		readers.Go(func() error {
			// The time ends it on a shard that fills as fast as it can be read.
			for c := s.cursor(sh.id, start, checkpoint{Seen: now}); found[i].Arrived.Before(now.Add(clockError)); {
				p, err := c.readPatiently(ctx)
				if err != nil {
					return err
				}
				if found[i] = p.after; p.caughtUp {
					break
				}
			}
			return nil
		})
	}
	err = readers.Wait()
	ends = map[string]checkpoint{}
	for i, end := range found {
		if end.Done = false; end.Sequence != "" {
			ends[shards[i].id] = end
		}
	}
	return start, ends, err
}

var errNoOffsets = fmt.Errorf("%w: Kinesis has no offsets, so give a time", errors.ErrUnsupported)
