package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/internal/keyhash"
	"github.com/lanebus/lanebus/transports"
)

var errKeyBehind = errors.New("not sent, because an earlier message of its key was refused")

// route says where a message goes and how.
type route struct {
	exchange, key string
	create        bool // declare the exchange as a topic
	optional      bool // having no queue to go to is no fault
	foreign       bool // it may break the limits, and must be stored all the same
	internal      bool // it is not for the user's marshaler
}

// Publish implements [transports.Transport]. It does not wait for a broker that
// is down: if one try at each host fails, the messages are refused.
func (t *Transport) Publish(ctx context.Context, msgs []transports.Message) error {
	return t.send(ctx, msgs, func(m *transports.Message) route {
		optional := m.Config != nil && m.Config.AllowNoSubscribers
		if m.Config != nil && m.Config.Exchange != "" {
			return route{exchange: m.Config.Exchange, key: m.Config.RoutingKey, optional: optional}
		}
		return route{exchange: m.Topic, key: routingKeys[t.bucket(m.Key)], create: !t.opts.NoDeclare, optional: optional}
	})
}

func (t *Transport) bucket(key string) int {
	if key == "" {
		return int(t.turn.Add(1) % buckets)
	}
	return keyhash.Partition(transports.Murmur2, key, buckets)
}

func (t *Transport) send(ctx context.Context, msgs []transports.Message, routeOf func(*transports.Message) route) error {
	if len(msgs) == 0 {
		return nil
	}
	results := t.sendOnce(ctx, msgs, reportingRoutes(ctx, routeOf))
	if !slices.ContainsFunc(results, func(r transports.Result) bool {
		return r.Fate != transports.Refused || !errors.Is(r.Err, errExchangeGone)
	}) {
		results = t.sendOnce(ctx, msgs, routeOf) // a new channel declares the topic again
	}
	if slices.ContainsFunc(results, func(r transports.Result) bool { return r.Fate != transports.Stored }) {
		return &transports.PublishError{Results: results}
	}
	return nil
}

func (t *Transport) sendOnce(ctx context.Context, msgs []transports.Message, routeOf func(*transports.Message) route) []transports.Result {
	c, err := t.publishing.get(ctx)
	if err == nil {
		err = c.awaitUnblocked(ctx)
	}
	if err != nil {
		return transports.Fail(len(msgs), transports.Refused, failed(err)).Results
	}
	s := sender{transport: t, conn: c, receipt: newReceipt(len(msgs))}
	s.write(ctx, msgs, routeOf)
	select {
	case <-s.receipt.done:
		return s.receipt.close(nil)
	case <-ctx.Done():
		return s.receipt.close(failed(c.withAlarm(fmt.Errorf("no confirmation yet: %w", ctx.Err()))))
	}
}

// awaitUnblocked keeps messages out of a socket that nobody reads, so that a
// caller who gives up knows that they are stored nowhere.
func (c *connection) awaitUnblocked(ctx context.Context) error {
	for b := c.blocked.Load(); b != nil; b = c.blocked.Load() {
		if err := c.socket.await(ctx, b.lifted); err != nil {
			return c.withAlarm(c.explain(err))
		}
	}
	return nil
}

func (c *connection) withAlarm(err error) error {
	if alarm := c.alarm(); alarm != nil {
		return fmt.Errorf("%w: %w", alarm, err)
	}
	return err
}

// sender writes the messages of one call.
type sender struct {
	transport *Transport
	conn      *connection
	receipt   *receipt
	encoder   encoder

	// A call keeps the outlet that it got for an exchange, dead or alive: on a
	// second one, later messages would overtake those that failed.
	outlet *outlet
	err    error

	refusedKeys map[[2]string]bool // by topic and key
}

// routed is a message of the call that waits for its exchange's turn.
type routed struct {
	index int
	route
}

// write takes the exchanges in turn, so that a call needs one channel at a time.
func (s *sender) write(ctx context.Context, msgs []transports.Message, routeOf func(*transports.Message) route) {
	s.conn.socket.hold()
	defer s.conn.socket.release()
	write := func(i int, r route) {
		if err := s.writeOne(ctx, i, &msgs[i], r); err != nil {
			s.receipt.record(i, transports.Refused, failed(err))
		}
	}
	first := routeOf(&msgs[0])
	kept := s.open(ctx, first)
	write(0, first)
	var later []routed
	for i := 1; i < len(msgs); i++ {
		if r := routeOf(&msgs[i]); r.exchange == first.exchange {
			write(i, r)
		} else {
			later = append(later, routed{i, r})
		}
	}
	slices.SortStableFunc(later, func(a, b routed) int { return cmp.Compare(a.exchange, b.exchange) })
	for i, next := range later {
		if i == 0 || next.exchange != later[i-1].exchange {
			kept.release()
			kept = s.open(ctx, next.route)
		}
		write(next.index, next.route)
	}
	kept.release()
}

func (s *sender) open(ctx context.Context, r route) *keptOutlet {
	kept := s.conn.outletFor(r)
	if !kept.opening.finished() {
		s.conn.socket.release()
		defer s.conn.socket.hold()
	}
	if s.outlet, s.err = kept.opening.wait(ctx); s.err != nil {
		s.err = s.conn.withAlarm(s.err)
	}
	return kept
}

func (s *sender) writeOne(ctx context.Context, i int, m *transports.Message, r route) error {
	if s.err != nil {
		return s.err
	}
	if s.refusedKeys != nil && m.Key != "" && s.refusedKeys[[2]string{m.Topic, m.Key}] {
		return errKeyBehind
	}
	p, err := s.encode(m, r)
	if err != nil {
		if s.refusedKeys == nil {
			s.refusedKeys = map[[2]string]bool{}
		}
		s.refusedKeys[[2]string{m.Topic, m.Key}] = true
		return fmt.Errorf("%w: %w", transports.ErrInvalid, err)
	}
	if err = cmp.Or(ctx.Err(), s.conn.socket.awaitRoom(ctx)); err == nil {
		err = s.outlet.publish(r, &p, s.receipt, i)
	}
	if err != nil {
		s.err = s.conn.withAlarm(fmt.Errorf("not sent: %w", s.conn.explain(err)))
	}
	return s.err
}

// format gives a dead letter or a redrive the form that its original had.
func (s *sender) format(m *transports.Message, r route) (amqp.Publishing, error) {
	if o, ok := m.Original.(*original); ok && r.foreign && o.readsAs(m) {
		return o.copyFor(m, s.conn.user()), nil
	}
	p := s.encoder.encode(m)
	if marshaler := s.transport.opts.Marshaler; marshaler != nil && !r.internal {
		if custom, err := marshal(marshaler, p); err == nil || !r.foreign {
			return custom, err
		}
	}
	return p, nil
}

func (s *sender) encode(m *transports.Message, r route) (amqp.Publishing, error) {
	p, err := s.format(m, r)
	if err != nil {
		return p, err
	}
	limit := cmp.Or(s.conn.client.Config.FrameSize, defaultFrameBytes) - frameReserve
	if r.foreign {
		fitHeaders(&p, limit)
	} else if size := headerBytes(&p); size > limit {
		return p, fmt.Errorf("the headers are %d bytes, and the broker's frame_max leaves %d", size, limit)
	}
	if limit := s.conn.bodyLimit.Load(); limit > 0 && int64(len(p.Body)) > limit {
		return p, bodyTooLarge(len(p.Body), limit)
	}
	return p, nil
}

func bodyTooLarge(size int, limit int64) error {
	return fmt.Errorf("the body is %d bytes, and the broker's max_message_size is %d", size, limit)
}
