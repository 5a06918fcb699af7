package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

const declareHint = "declare=false creates nothing: run `lanebus declare` as a user who may configure"

// Declare implements [transports.Transport]. With [Options.NoDeclare] it only
// checks that the subscription exists as described.
func (t *Transport) Declare(ctx context.Context, sub transports.Subscription) error {
	_, err := t.declare(ctx, sub)
	return failed(err)
}

// DeclareTopic implements [transports.TopicDeclarer]. A topic that names an
// Exchange is only checked, since that exchange is someone else's.
func (t *Transport) DeclareTopic(ctx context.Context, name string, config transports.TopicConfig) error {
	if err := errors.Join(transports.CheckTopicName(name), config.Check()); err != nil {
		return failed(err)
	}
	_, err := askControl(ctx, t, func(s *session) (none struct{}, err error) {
		if config.Exchange != "" {
			return none, s.findExchange(config.Exchange)
		}
		return none, t.provide(s, topology{Exchanges: []exchange{topicExchange(name)}})
	})
	return failed(err)
}

func (t *Transport) declare(ctx context.Context, sub transports.Subscription) (layout, error) {
	if err := checkSupported(sub); err != nil {
		return layout{}, err
	}
	v := t.inventoryOf(sub)
	l, err := askControl(ctx, t, func(s *session) (layout, error) {
		v.mu.Lock()
		defer v.mu.Unlock()
		if sub.Queue != "" {
			return layout{}, t.declareOnQueue(s, sub, v)
		}
		return t.declareOwn(s, sub, v)
	})
	if t.opts.NoDeclare && errors.Is(err, transports.ErrNotFound) {
		return l, fmt.Errorf("%w (%s)", err, declareHint)
	}
	if err == nil && sub.Queue == "" {
		t.layouts.Store(namesOf(sub), l)
	}
	return l, err
}

// declareOwn looks before it declares, since declaring hides what was deleted.
func (t *Transport) declareOwn(s *session, sub transports.Subscription, v *inventory) (layout, error) {
	mayDeclare, resuming := !t.opts.NoDeclare, sub.Resuming && v.parts != nil
	if resuming {
		if err := v.survey(s, sub, false, mayDeclare); err != nil {
			return layout{}, err
		}
	}
	l, fresh, err := t.agreeOnLayout(s, sub)
	if err != nil {
		return l, err
	}
	var past history
	record := true
	if mayDeclare && !fresh && (!resuming || v.unrecorded) {
		if past, err = s.findHistory(sub, l); past.unrecorded {
			record, err = v.checkUnrecorded(s, sub, l)
		} else if err == nil && past.complete {
			err = s.pinSource(sub, l) // or a changed source would be taken for a gap
		}
		if err != nil {
			return l, err
		}
	}
	v.unrecorded = !record
	if v.parts == nil || l != v.layout || fresh && !resuming {
		v.expect(sub, l)
		resuming = false
	}
	if !resuming && !fresh {
		if err := v.survey(s, sub, past.complete, mayDeclare); err != nil {
			return l, err
		}
	}
	if !mayDeclare {
		return l, v.verdict(sub)
	}
	if err := s.declareAll(sub, l, record); err != nil {
		return l, err
	}
	return l, v.settle(s, sub)
}

func checkSupported(sub transports.Subscription) error {
	if sub.Start == transports.Earliest || !sub.StartTime.IsZero() {
		return errNoHistory
	}
	if sub.Config.Partitions > buckets && !sub.Unordered && sub.Queue == "" {
		return fmt.Errorf("field Partitions is %d, and the limit on RabbitMQ is %d: %w", sub.Config.Partitions, buckets, errors.ErrUnsupported)
	}
	return errors.Join(sub.CheckNames(), sub.Config.Check())
}

func (t *Transport) knownLayout(sub transports.Subscription) (layout, bool) {
	stored, _ := t.layouts.Load(namesOf(sub))
	l, ok := stored.(layout)
	return l, ok && sub.Queue == "" && l.ordered() != sub.Unordered
}

// agreeOnLayout also reports whether the subscription is new.
func (t *Transport) agreeOnLayout(s *session, sub transports.Subscription) (l layout, fresh bool, err error) {
	var want layout
	if !sub.Unordered {
		known, _ := t.knownLayout(sub)
		want.partitions = cmp.Or(sub.Config.Partitions, known.partitions, transports.DefaultPartitions)
		want.prefetch = cmp.Or(t.opts.Prefetch, known.prefetch, defaultPrefetch)
	}
	if sub.Config.Exchange != "" {
		// A user who declares nothing needs no right on it, and checks the binding instead.
		if err := s.findExchange(sub.Config.Exchange); err != nil && reply(err).Code != amqp.AccessRefused {
			return want, false, err
		}
	}
	if t.opts.NoDeclare {
		l, err = s.findLayout(namesOf(sub), want)
	} else if l, fresh, err = s.surviving(namesOf(sub), want); err == nil {
		l, err = s.pinLayout(namesOf(sub), l)
	}
	switch {
	case err != nil:
	case l.ordered() == sub.Unordered:
		err = fmt.Errorf("%w: field Unordered is %t, and the subscription was created with %t", transports.ErrMismatch, sub.Unordered, !sub.Unordered)
	case sub.Resuming || sub.Unordered:
	case sub.Config.Partitions != 0 && l.partitions != want.partitions:
		err = fmt.Errorf("%w: field Partitions is %d, and the subscription has %d", transports.ErrMismatch, want.partitions, l.partitions)
	case t.opts.Prefetch != 0 && l.prefetch != want.prefetch:
		err = fmt.Errorf("%w: the prefetch is %d, and the subscription has %d; members that differ would reorder keys",
			transports.ErrMismatch, want.prefetch, l.prefetch)
	}
	return l, fresh, err
}

// declareAll keeps the order that [session.findHistory] relies on.
func (s *session) declareAll(sub transports.Subscription, l layout, recordSource bool) error {
	// A fault of the dead letters must not keep a running subscription from being bound again.
	deadErr := s.declare(deadLetterTopology(sub))
	if deadErr != nil && !sub.Resuming {
		return deadErr
	}
	backlog := backlogTopology(sub, l)
	err := s.declare(topology{Exchanges: backlog.Exchanges})
	if err == nil && recordSource {
		err = s.pinSource(sub, l)
	}
	if err == nil {
		err = s.declare(topology{Queues: backlog.Queues, Bindings: backlog.Bindings})
	}
	if err == nil && l.ordered() {
		err = s.declare(slotTopology(namesOf(sub), l.partitions))
	}
	return cmp.Or(err, deadErr)
}

func (t *Transport) provide(s *session, needed topology) error {
	if t.opts.NoDeclare {
		return s.find(needed)
	}
	return s.declare(needed)
}
