package watermill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/transports"
)

const (
	// ackGrace bounds the wait for a backend to take the last acknowledgements.
	ackGrace = 2 * time.Second

	subjectLateAck = "the backend's acknowledgement deadline passed"
)

var (
	errChannelClosed = errors.New("watermill: the subscriber closed its channel")
	errLateAck       = errors.New("a message took longer and will come again: raise that deadline above the time of all attempts")
)

// Consume implements [transports.Transport]. Watermill hides partitions, so the
// member owns one, which holds whatever the backend hands out at once.
func (t *Transport) Consume(ctx context.Context, sub transports.Subscription, member transports.Member) error {
	s, err := t.openStream(ctx, sub)
	if err != nil {
		return err
	}
	member.Joined()
	p := &pump{sub: sub, member: member, window: member.Own(0, 0), held: map[int64]*message.Message{}}
	err = p.run(ctx, t.life.Done(), s.messages)
	p.window.Lose()

	settling, cancel := context.WithTimeout(context.WithoutCancel(ctx), transports.SettleTimeout)
	defer cancel()
	_, endErr := t.call(settling, func() error { return s.end(p, errors.Is(err, errChannelClosed)) })
	return errors.Join(err, endErr)
}

// stream is the messages of one call of Consume, and how to give them up.
type stream struct {
	messages <-chan *message.Message
	end      func(p *pump, broken bool) error
}

func (t *Transport) openStream(ctx context.Context, sub transports.Subscription) (stream, error) {
	a := t.consumer(sub)
	// Whichever side comes second to the hand-off owns the stream.
	var (
		s       stream
		claimed atomic.Bool
	)
	_, err := t.call(ctx, func() (err error) {
		if s, err = t.subscribe(a, sub); err == nil && claimed.Swap(true) {
			return s.end(&pump{}, false)
		}
		return err
	})
	if claimed.Swap(true) {
		return s, nil
	}
	return stream{}, err
}

func (t *Transport) subscribe(a *consumer, sub transports.Subscription) (stream, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.standing != nil {
		if a.messages == nil {
			return stream{}, errChannelClosed
		}
		return stream{messages: a.messages, end: a.handBack}, nil
	}
	s, err := t.subscriberFor(sub)
	if err != nil {
		return stream{}, err
	}
	ctx, cancel := context.WithCancel(t.life)
	messages, err := s.Subscribe(ctx, sub.Topic)
	if err != nil {
		cancel()
		return stream{}, errors.Join(fmt.Errorf("watermill: subscribe: %w", err), t.release(s))
	}
	return stream{messages: messages, end: func(p *pump, _ bool) error {
		// Close before the cancel, which would roll back watermill-sql's
		// transaction and the acknowledgements in it.
		defer cancel()
		p.awaitAcks()
		return t.release(s)
	}}, nil
}

// handBack leaves a standing subscriber ready for the next call of Consume.
func (a *consumer) handBack(p *pump, broken bool) error {
	for _, position := range slices.Sorted(maps.Keys(p.held)) {
		p.held[position].Nack()
	}
	if broken {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.messages = nil
	}
	return nil
}

// pump moves one stream through one window.
type pump struct {
	sub      transports.Subscription
	member   transports.Member
	window   transports.Window
	progress transports.Progress

	next    int64
	waiting []transports.Delivery // at most one, which the window has no room for
	held    map[int64]*message.Message
	acked   []context.Context // of messages whose acknowledgement may be under way
	late    bool
}

func (p *pump) run(ctx context.Context, closed <-chan struct{}, messages <-chan *message.Message) error {
	for {
		incoming := messages
		if p.waiting = slices.Delete(p.waiting, 0, p.window.Offer(p.waiting)); len(p.waiting) > 0 {
			incoming = nil
		}
		select {
		case msg, ok := <-incoming:
			if !ok {
				return errChannelClosed
			}
			p.held[p.next] = msg
			p.waiting = append(p.waiting, transports.Delivery{Message: fromWatermill(p.sub.Topic, msg), Position: p.next})
			p.next++
		case <-p.window.Changed():
			p.settle()
		case <-closed:
			return errClosed
		case <-ctx.Done():
			select {
			case <-p.window.Revoke():
				p.settle()
				return nil
			case <-closed:
				return errClosed
			}
		}
	}
}

func (p *pump) settle() {
	p.window.Progress(&p.progress)
	p.acked = slices.DeleteFunc(p.acked, func(ctx context.Context) bool { return ctx.Err() != nil })
	for _, position := range p.progress.Finished {
		msg := p.held[position]
		delete(p.held, position)
		ctx := msg.Context()
		p.reportLate(errors.Is(ctx.Err(), context.DeadlineExceeded))
		msg.Ack()
		if ctx.Done() != nil && len(p.acked) < p.sub.Window {
			p.acked = append(p.acked, ctx)
		}
	}
}

func (p *pump) reportLate(late bool) {
	if late && !p.late {
		p.member.Trouble(subjectLateAck, errLateAck)
	} else if p.late && !late {
		p.member.Trouble(subjectLateAck, nil)
	}
	p.late = late
}

// awaitAcks keeps a close from racing the last acknowledgements. Ack only
// signals the backend, which ends the message's context once it has acted.
func (p *pump) awaitAcks() {
	grace := time.NewTimer(ackGrace)
	defer grace.Stop()
	for _, ctx := range p.acked {
		select {
		case <-ctx.Done():
		case <-grace.C:
			return
		}
	}
}
