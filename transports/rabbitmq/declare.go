package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lanebus/lanebus/transports"
)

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
	l, err := askControl(ctx, t, func(s *session) (l layout, err error) {
		if sub.Queue != "" {
			if _, err = s.findQueue(sub.Queue); err == nil {
				err = t.provide(s, deadLetterTopology(sub))
			}
			return l, err
		}
		if l, err = t.agreeOnLayout(s, sub); err == nil {
			err = t.provideAll(s, sub, l)
		}
		return l, err
	})
	if t.opts.NoDeclare && errors.Is(err, transports.ErrNotFound) {
		return l, fmt.Errorf("%w (declare=false creates nothing: run `lanebus declare` as a user who may configure)", err)
	}
	if err == nil && sub.Queue == "" {
		t.layouts.Store(namesOf(sub), l)
	}
	return l, err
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

func (t *Transport) agreeOnLayout(s *session, sub transports.Subscription) (layout, error) {
	var want layout
	if !sub.Unordered {
		known, _ := t.knownLayout(sub)
		want.partitions = cmp.Or(sub.Config.Partitions, known.partitions, transports.DefaultPartitions)
		want.prefetch = cmp.Or(t.opts.Prefetch, known.prefetch, defaultPrefetch)
	}
	if sub.Config.Exchange != "" {
		if err := s.findExchange(sub.Config.Exchange); err != nil {
			return want, err
		}
	}
	read := s.pinLayout
	if t.opts.NoDeclare {
		read = s.findLayout
	}
	l, err := read(namesOf(sub), want)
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
	return l, err
}

func (t *Transport) provideAll(s *session, sub transports.Subscription, l layout) error {
	if err := t.provide(s, deadLetterTopology(sub)); err != nil {
		return err
	}
	if err := t.provide(s, backlogTopology(sub, l)); err != nil {
		return err
	}
	if t.opts.NoDeclare || !l.ordered() {
		return nil // members can do without a seat that is missing
	}
	return s.declare(seatTopology(namesOf(sub), l.partitions))
}

func (t *Transport) provide(s *session, needed topology) error {
	if t.opts.NoDeclare {
		return s.find(needed)
	}
	return s.declare(needed)
}
