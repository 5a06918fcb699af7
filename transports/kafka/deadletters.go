package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/internal/letters"
)

// A walk applies its actions once it has gathered this many, or these many bytes.
const (
	walkBatchLetters = 500
	walkBatchBytes   = 4 << 20
)

// A broker that answers other requests, and hangs up on one this often, lacks it.
const refusalHangUps = 3

// WalkDeadLetters implements [transports.DeadLetterWalker].
func (o *operator) WalkDeadLetters(ctx context.Context, sub transports.Subscription, visit func(transports.Message) (transports.DeadLetterAction, error)) error {
	layouts, err := o.cluster.existing(ctx, sub.DeadLetters())
	if errors.Is(err, transports.ErrNotFound) { // an empty list, if the subscription exists
		_, err = o.groupState(ctx, sub)
		return wrap(err)
	}
	if err != nil {
		return wrap(err)
	}
	oldest, ends, err := o.cluster.retained(ctx, layouts[0].partitions()...)
	if err != nil {
		return wrap(err)
	}
	sorter := letters.Sorter{Owner: sub.Group()}
	defer sorter.Warn(o.cluster.log, "kafka: dead letters of another group were left out; name that group to reach them")
	for _, at := range layouts[0].partitions() {
		w := &walk{operator: o, sub: sub, at: at, topicID: layouts[0].id, visit: sorter.Only(visit)}
		if err := w.run(ctx, oldest[at], ends[at]); err != nil {
			return err
		}
	}
	return nil
}

// walk goes through one partition of dead letters.
type walk struct {
	*operator
	sub     transports.Subscription
	at      topicPartition
	topicID sarama.Uuid // in a new topic of the same name, its offsets would be those of other letters
	visit   func(transports.Message) (transports.DeadLetterAction, error)

	// What has been decided and not yet applied.
	leaving removal
	revived []transports.Message
	letters int
	bytes   int

	changed   bool
	purged    bool
	hasReader bool  // the redrive topic exists
	keeps     bool  // some letter stays in the list
	trapped   int   // letters purged behind one that stays
	erasable  int64 // every letter below it has left the list, or is leaving
	overdue   bool  // one of those had left before this walk
}

func (w *walk) run(ctx context.Context, from, to int64) error {
	var removed removal
	var removalErr error
	_, err := w.source.scan(ctx, w.at, from, to, func(r stored) bool {
		if isRemoval(r) {
			removalErr = removed.merge(r)
		}
		return removalErr == nil
	})
	if err = cmp.Or(err, removalErr); err != nil {
		return wrap(err)
	}

	// What visit has decided is applied even if ctx ends.
	finishing := context.WithoutCancel(ctx)
	isRemoved := removed.sweep()
	var visitErr, applyErr error
	_, err = w.source.scan(ctx, w.at, from, to, func(r stored) bool {
		switch visitErr = ctx.Err(); {
		case visitErr != nil, isRemoval(r):
		case isRemoved(r.offset):
			w.overdue = w.overdue || !w.keeps
		default:
			visitErr = w.decide(ctx, r)
		}
		if visitErr == nil && !w.keeps {
			w.erasable = r.offset + 1
		}
		if w.letters >= walkBatchLetters || w.bytes >= walkBatchBytes {
			applyErr = w.apply(finishing)
		}
		return visitErr == nil && applyErr == nil
	})
	if applyErr == nil {
		applyErr = w.apply(finishing)
	}
	switch {
	case applyErr != nil:
	case w.changed && w.erasable > from:
		applyErr = w.erase(finishing)
	case w.overdue && w.cluster.unreplaced(ctx, w.at.topic, w.topicID) == nil:
		_ = w.cluster.erase(ctx, w.at, w.erasable) // whoever only looks may lack the right
	}
	if applyErr != nil {
		return errors.Join(visitErr, applyErr)
	}
	if w.trapped > 0 {
		w.cluster.log.Warn("kafka: dead letters left the list, but their data stays on the broker until all older ones are redriven or purged",
			"topic", w.at.topic, "letters", w.trapped)
	}
	return cmp.Or(visitErr, wrap(err))
}

func (w *walk) decide(ctx context.Context, r stored) error {
	letter := decode(w.at.topic, r.Record, r.stamp)
	action, err := w.visit(letter)
	if err != nil {
		return err
	}
	switch action {
	case transports.Redrive:
		if err := w.checkReader(ctx); err != nil {
			return err
		}
		w.revived = append(w.revived, revive(w.sub, letter))
		w.bytes += recordSize(r.Record)
	case transports.Purge:
		if w.purged = true; w.keeps {
			w.trapped++
		}
	default:
		w.keeps = true
		return nil
	}
	w.leaving.add(r.offset)
	w.letters++
	return nil
}

// revive keeps the letter's partition, which tells the redrives' reader where its key lives.
func revive(sub transports.Subscription, letter transports.Message) transports.Message {
	m := transports.Revive(sub, letter)
	if origin := letter.Headers[transports.HeaderDeadPartition]; origin != "" && m.Key != "" {
		if m.Headers == nil {
			m.Headers = map[string]string{}
		}
		m.Headers[transports.HeaderDeadPartition] = origin
	}
	return m
}

// checkReader refuses a redrive for a group that was never declared, whose copies
// nobody would read.
func (w *walk) checkReader(ctx context.Context) error {
	if w.hasReader {
		return nil
	}
	if _, err := w.cluster.existing(ctx, redriveTopic(w.sub)); err != nil {
		return fmt.Errorf("kafka: redrive to group %q: %w", w.sub.Group(), err)
	}
	w.hasReader = true
	return nil
}

// apply writes the removal record only after the letters' copies are confirmed.
func (w *walk) apply(ctx context.Context) error {
	if w.letters == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, w.publishTimeout)
	defer cancel()
	if err := w.producer.publish(ctx, w.revived, new(redriveSpec(w.sub))); err != nil {
		return fmt.Errorf("kafka: redrive: %w", err)
	}
	err := w.cluster.unreplaced(ctx, w.at.topic, w.topicID)
	if err == nil {
		err = w.producer.publishRecord(ctx, deadLetterSpec(w.sub), w.at.partition, w.leaving.record())
	}
	if err != nil {
		return fmt.Errorf("kafka: take dead letters off the list: %w", err)
	}
	w.leaving, w.revived, w.letters, w.bytes, w.changed = removal{}, nil, 0, 0, true
	return nil
}

// erase fails only for a purge, whose purpose it is, and only if trying again may help.
func (w *walk) erase(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	hangUps := 0
	err := retryErr(ctx, func() error {
		unwell := w.cluster.unreplaced(ctx, w.at.topic, w.topicID)
		if isAny(unwell, errReplaced, transports.ErrNotFound) { // the letters went with their topic
			return nil
		}
		if unwell != nil {
			return unwell
		}
		err := w.cluster.erase(ctx, w.at, w.erasable)
		if hungUp(err) && !isUnsent(err) {
			if hangUps++; hangUps == refusalHangUps {
				return fmt.Errorf("%w: %w", sarama.ErrUnsupportedVersion, err)
			}
		}
		return err
	})
	switch {
	case err == nil:
	case w.purged && (!permanent(err) || isAny(err, errLogin, transports.ErrClosed)):
		return fmt.Errorf("kafka: dead letters left the list, but were not erased from %v: %w", w.at, err)
	default:
		w.cluster.log.Warn("kafka: dead letters left the list, but their data stays on the broker: erasing it takes the right to delete, and a cluster that offers DeleteRecords",
			"topic", w.at.topic, "error", err)
	}
	return nil
}
