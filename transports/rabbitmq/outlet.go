package rabbitmq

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
)

var (
	errNacked       = errors.New("the broker did not confirm the message: a queue may be full or unavailable, and others may have it")
	errExchangeGone = fmt.Errorf("the exchange was %w", transports.ErrNotFound)
	errStrayReturn  = errors.New("the broker returned a message that matches none in flight")

	sizeLimitReply = regexp.MustCompile(`is larger than (?:configured )?max size (\d+)`)
)

// outlet is a channel in confirm mode that concurrent callers share.
type outlet struct {
	pool     *pool
	ch       *amqp.Channel
	exchange string
	returns  chan amqp.Return
	closes   chan *amqp.Error
	wake     chan struct{}
	inFlight atomic.Int64

	mu      sync.Mutex // keeps fresh in the order of the wire
	fresh   []flight
	retired bool

	// Only collect uses these.
	flights    []flight
	returnable int // returns come in order, so none is for a flight before this
	stray      bool
}

// flight is a message that awaits its confirm. The client's other way to
// confirm, NotifyPublish, turns a nack into an ack when a multiple ack follows.
type flight struct {
	confirm     *amqp.DeferredConfirmation
	receipt     *receipt
	index, size int
	fingerprint uint64 // 0 if it cannot be returned
	returned    bool
}

func newOutlet(p *pool, ch *amqp.Channel, exchange string) *outlet {
	return &outlet{
		pool: p, ch: ch, exchange: exchange, wake: make(chan struct{}, 1),
		returns: ch.NotifyReturn(make(chan amqp.Return, 32)),
		closes:  ch.NotifyClose(make(chan *amqp.Error, 1)),
	}
}

// publish sends nothing if it fails. Otherwise the receipt will get the fate.
func (o *outlet) publish(r route, p *amqp.Publishing, to *receipt, index int) (err error) {
	f := flight{receipt: to, index: index, size: len(p.Body)}
	if !r.optional {
		f.fingerprint = fingerprint(r.key, p.MessageId, p.Headers, p.Body)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if f.confirm, err = o.ch.PublishWithDeferredConfirm(o.exchange, r.key, !r.optional, false, *p); err != nil {
		return err
	}
	o.inFlight.Add(1)
	if o.fresh = append(o.fresh, f); len(o.fresh) == 1 {
		signal(o.wake)
	}
	return nil
}

// retire closes an outlet that has no users, once nothing is in flight.
func (o *outlet) retire() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.retired = true
	signal(o.wake)
}

// collect records the fate of each message until the channel closes.
func (o *outlet) collect() {
	for open := true; open; {
		var confirmed <-chan struct{}
		wake := o.wake
		if len(o.flights) > 0 {
			confirmed, wake = o.flights[0].confirm.Done(), nil
		}
		select {
		case <-wake:
			if retired := o.adopt(); retired && len(o.flights) == 0 {
				_ = o.ch.Close() // nothing is in flight
			} else if retired {
				signal(o.wake) // for when they are settled
			}
		case ret, ok := <-o.returns:
			if open = ok; ok {
				o.match(&ret)
			}
		case <-confirmed:
			open = o.settle()
		}
	}
	o.abandon()
}

func (o *outlet) adopt() (retired bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flights = append(o.flights, o.fresh...)
	clear(o.fresh)
	o.fresh = o.fresh[:0]
	return o.retired
}

// settle records the leading flights that are answered. It reports false if the
// channel has closed, which the client presents as a nack for each.
func (o *outlet) settle() bool {
	n := 1
	for n < len(o.flights) && o.flights[n].confirm.Acked() {
		n++
	}
	if o.ch.IsClosed() {
		return false
	}
	// A return comes before its confirm, so those for these flights are here.
	for len(o.returns) > 0 {
		ret := <-o.returns
		o.match(&ret)
	}
	for i := range n {
		o.record(&o.flights[i], transports.Unknown, errNacked)
	}
	clear(o.flights[:n])
	o.flights, o.returnable = o.flights[n:], max(o.returnable-n, 0)
	if o.inFlight.Add(int64(-n)) == 0 {
		o.stray = false
	}
	return true
}

// record gives a flight the fate that the broker gave it, or else this one.
func (o *outlet) record(f *flight, fate transports.Fate, cause error) {
	switch {
	case f.returned:
		fate, cause = transports.Refused, fmt.Errorf("exchange %q: %w", o.exchange, transports.ErrNoSubscribers)
	case !f.confirm.Acked():
	case o.stray:
		fate, cause = transports.Unknown, errStrayReturn
	default:
		fate, cause = transports.Stored, nil
	}
	f.receipt.record(f.index, fate, failed(cause))
}

// match marks the flight of a returned message. A return has no sequence number
// and IDs may repeat, so it is known by all of its content.
func (o *outlet) match(ret *amqp.Return) {
	o.adopt()
	want := fingerprint(ret.RoutingKey, ret.MessageId, ret.Headers, ret.Body)
	i := slices.IndexFunc(o.flights[o.returnable:], func(f flight) bool { return f.fingerprint == want })
	if i < 0 {
		o.stray = true
		return
	}
	o.returnable += i + 1
	o.flights[o.returnable-1].returned = true
}

// abandon records what was in flight when the channel closed.
func (o *outlet) abandon() {
	for ret := range o.returns {
		o.match(&ret)
	}
	cause := o.pool.conn.explain(closeReason(o.closes))
	o.adopt()

	// The broker discards the message that it objects to and all that follow it.
	// It does not say which that was, but it was the last one at the latest.
	discarded, offender := len(o.flights), -1
	switch sent := reply(cause); sent.Code {
	case amqp.NotFound:
		cause = fmt.Errorf("%w: %w", errExchangeGone, cause)
		discarded--
	case amqp.AccessRefused:
		discarded--
	case amqp.PreconditionFailed:
		discarded--
		if found := sizeLimitReply.FindStringSubmatch(sent.Reason); found != nil {
			limit, _ := strconv.Atoi(found[1]) // digits only
			o.pool.bodyLimit.Store(int64(limit))
			if offender = slices.IndexFunc(o.flights, func(f flight) bool { return f.size > limit }); offender >= 0 {
				discarded = offender
			}
		}
	}
	for i := range o.flights {
		switch f := &o.flights[i]; {
		case i == offender:
			o.record(f, transports.Refused, fmt.Errorf("%w: %w", transports.ErrInvalid, bodyTooLarge(f.size, o.pool.bodyLimit.Load())))
		case i >= discarded:
			o.record(f, transports.Refused, cause)
		default:
			o.record(f, transports.Unknown, cause)
		}
	}
	o.flights = nil
	o.inFlight.Store(0)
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
