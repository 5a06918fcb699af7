package rabbitmq

import (
	"cmp"
	"context"
	"errors"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/internal/letters"
)

// DeadLetter implements [transports.Transport]. Headers that do not fit the
// broker's frame are shortened or dropped, and counted in lanebus-dead-headers-cut.
func (t *Transport) DeadLetter(ctx context.Context, sub transports.Subscription, msg transports.Message) error {
	msg = letters.Sign(msg, ownerOf(sub))
	// A missing queue would go unnoticed if anything else were bound to the exchange.
	err := t.checkDeadLetters(ctx, sub, (*session).find)
	if err == nil {
		err = t.sendDeadLetter(ctx, sub, msg)
	}
	if t.opts.NoDeclare || !errors.Is(err, transports.ErrNotFound) && !errors.Is(err, transports.ErrNoSubscribers) {
		return err
	}
	if err := t.checkDeadLetters(ctx, sub, (*session).declare); err != nil {
		return err
	}
	return t.sendDeadLetter(ctx, sub, msg)
}

// ownerOf tells apart subscriptions of one name that consume different queues.
func ownerOf(sub transports.Subscription) string { return cmp.Or(sub.Queue, sub.Name+"."+sub.Topic) }

func (t *Transport) checkDeadLetters(ctx context.Context, sub transports.Subscription, check func(*session, topology) error) error {
	_, err := askControl(ctx, t, func(s *session) (struct{}, error) { return struct{}{}, check(s, deadLetterTopology(sub)) })
	return failed(err)
}

func (t *Transport) sendDeadLetter(ctx context.Context, sub transports.Subscription, msg transports.Message) error {
	return t.send(ctx, []transports.Message{msg}, func(m *transports.Message) route {
		return route{exchange: sub.DeadLetters(), key: routingKeys[t.bucket(m.Key)], foreign: true}
	})
}
