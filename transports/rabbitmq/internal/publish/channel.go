package publish

import (
	"errors"
	"fmt"
	"hash/maphash"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

var (
	errNacked       = errors.New("the broker did not confirm the message: a queue may be full or unavailable, and others may have it")
	errExchangeGone = fmt.Errorf("the exchange was %w", transports.ErrNotFound)
	errStrayReturn  = errors.New("the broker returned a message that matches none in flight")

	sizeLimitReply = regexp.MustCompile(`is larger than (?:configured )?max size (\d+)`)
)

// channel is a publisher channel: one in confirm mode that concurrent callers share.
type channel struct {
	pool     *pool
	ch       *amqp.Channel
	exchange string
	returns  chan amqp.Return
	closes   chan *amqp.Error
	wake     chan struct{}
	inFlight atomic.Int64

	mu      sync.Mutex // keeps fresh in the order of the wire
	fresh   []pendingConfirm
	retired bool

	// Only collect uses these.
	pending    []pendingConfirm
	returnable int // returns come in order, so none is for a message before this
	stray      bool
}

// pendingConfirm is a message that awaits its confirm. The client's other way to
// confirm, NotifyPublish, turns a nack into an ack when a multiple ack follows.
type pendingConfirm struct {
	confirm     *amqp.DeferredConfirmation
	result      *pendingResult
	index, size int
	fingerprint uint64 // 0 if it cannot be returned
	returned    bool
}

func newChannel(p *pool, ch *amqp.Channel, exchange string) *channel {
	return &channel{
		pool: p, ch: ch, exchange: exchange, wake: make(chan struct{}, 1),
		returns: ch.NotifyReturn(make(chan amqp.Return, 32)),
		closes:  ch.NotifyClose(make(chan *amqp.Error, 1)),
	}
}

// publish sends nothing if it fails. Otherwise the pending result will get the fate.
func (c *channel) publish(r Route, p *amqp.Publishing, to *pendingResult, index int) (err error) {
	f := pendingConfirm{result: to, index: index, size: len(p.Body)}
	if !r.Optional {
		f.fingerprint = fingerprint(r.Key, p.MessageId, p.Headers, p.Body)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.confirm, err = c.ch.PublishWithDeferredConfirm(c.exchange, r.Key, !r.Optional, false, *p); err != nil {
		return err
	}
	c.inFlight.Add(1)
	if c.fresh = append(c.fresh, f); len(c.fresh) == 1 {
		conn.Signal(c.wake)
	}
	return nil
}

// retire closes a channel that has no users, once nothing is in flight.
func (c *channel) retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retired = true
	conn.Signal(c.wake)
}

// collect records the fate of each message until the channel closes.
func (c *channel) collect() {
	for open := true; open; {
		var confirmed <-chan struct{}
		wake := c.wake
		if len(c.pending) > 0 {
			confirmed, wake = c.pending[0].confirm.Done(), nil
		}
		select {
		case <-wake:
			if retired := c.adopt(); retired && len(c.pending) == 0 {
				_ = c.ch.Close() // nothing is in flight
			} else if retired {
				conn.Signal(c.wake) // for when they are settled
			}
		case ret, ok := <-c.returns:
			if open = ok; ok {
				c.match(&ret)
			}
		case <-confirmed:
			open = c.settle()
		}
	}
	c.abandon()
}

func (c *channel) adopt() (retired bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = append(c.pending, c.fresh...)
	clear(c.fresh)
	c.fresh = c.fresh[:0]
	return c.retired
}

// settle records the leading messages that are answered. It reports false if the
// channel has closed, which the client presents as a nack for each.
func (c *channel) settle() bool {
	n := 1
	for n < len(c.pending) && c.pending[n].confirm.Acked() {
		n++
	}
	if c.ch.IsClosed() {
		return false
	}
	// A return comes before its confirm, so those for these messages are here.
	for len(c.returns) > 0 {
		ret := <-c.returns
		c.match(&ret)
	}
	for i := range n {
		c.record(&c.pending[i], transports.Unknown, errNacked)
	}
	clear(c.pending[:n])
	c.pending, c.returnable = c.pending[n:], max(c.returnable-n, 0)
	if c.inFlight.Add(int64(-n)) == 0 {
		c.stray = false
	}
	return true
}

// record gives a message the fate that the broker gave it, or else this one.
func (c *channel) record(f *pendingConfirm, fate transports.Fate, cause error) {
	switch {
	case f.returned:
		fate, cause = transports.Refused, fmt.Errorf("exchange %q: %w", c.exchange, transports.ErrNoSubscribers)
	case !f.confirm.Acked():
	case c.stray:
		fate, cause = transports.Unknown, errStrayReturn
	default:
		fate, cause = transports.Stored, nil
	}
	f.result.record(f.index, fate, conn.Wrap(cause))
}

// match marks the pending confirm of a returned message. A return has no sequence number
// and IDs may repeat, so it is known by all of its content.
func (c *channel) match(ret *amqp.Return) {
	c.adopt()
	want := fingerprint(ret.RoutingKey, ret.MessageId, ret.Headers, ret.Body)
	i := slices.IndexFunc(c.pending[c.returnable:], func(f pendingConfirm) bool { return f.fingerprint == want })
	if i < 0 {
		c.stray = true
		return
	}
	c.returnable += i + 1
	c.pending[c.returnable-1].returned = true
}

// abandon records what was in flight when the channel closed.
func (c *channel) abandon() {
	for ret := range c.returns {
		c.match(&ret)
	}
	cause := c.pool.conn.Explain(conn.CloseReason(c.closes))
	c.adopt()

	// The broker discards the message that it objects to and all that follow it.
	// It does not say which that was, but it was the last one at the latest.
	discarded, offender := len(c.pending), -1
	switch sent := conn.Reply(cause); sent.Code {
	case amqp.NotFound:
		cause = fmt.Errorf("%w: %w", errExchangeGone, cause)
		discarded--
	case amqp.AccessRefused:
		discarded--
	case amqp.PreconditionFailed:
		discarded--
		if found := sizeLimitReply.FindStringSubmatch(sent.Reason); found != nil {
			limit, _ := strconv.Atoi(found[1]) // digits only
			c.pool.bodyLimit.Store(int64(limit))
			if offender = slices.IndexFunc(c.pending, func(f pendingConfirm) bool { return f.size > limit }); offender >= 0 {
				discarded = offender
			}
		}
	}
	for i := range c.pending {
		switch f := &c.pending[i]; {
		case i == offender:
			c.record(f, transports.Refused, fmt.Errorf("%w: %w", transports.ErrInvalid, bodyTooLarge(f.size, c.pool.bodyLimit.Load())))
		case i >= discarded:
			c.record(f, transports.Refused, cause)
		default:
			c.record(f, transports.Unknown, cause)
		}
	}
	c.pending = nil
	c.inFlight.Store(0)
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprint is never 0. It leaves out the headers that a broker may add or strip.
func fingerprint(routingKey, messageID string, headers amqp.Table, body []byte) uint64 {
	pair := func(a, b string) uint64 { return maphash.Comparable(fingerprintSeed, [2]string{a, b}) }
	sum := maphash.Bytes(fingerprintSeed, body) + pair(routingKey, messageID)
	for name, value := range headers {
		if text, ok := value.(string); ok && !strings.HasPrefix(name, "x-routed-") {
			sum += pair(name, text)
		}
	}
	return sum | 1
}
