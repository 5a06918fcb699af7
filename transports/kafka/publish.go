package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/semaphore"

	"github.com/lanebus/lanebus/internal/createonly"
	"github.com/lanebus/lanebus/internal/keyhash"
	"github.com/lanebus/lanebus/transports"
)

const (
	// layoutMaxAge is the oldest partition count by which a key is placed, and so how
	// long the manual says to wait after adding partitions.
	layoutMaxAge = 5 * time.Second

	// layoutRefreshAge is when a busy publisher looks again, so that it never waits.
	layoutRefreshAge = 2 * time.Second
)

var errPublishTimeout = errors.New("the publish timeout passed")

// publish sends each message to its own topic, or all to the first partition of side.
func (p *producer) publish(ctx context.Context, msgs []transports.Message, side *topicSpec) error {
	if len(msgs) == 0 {
		return nil
	}
	c := newCall(len(msgs))
	e := encoder{now: time.Now(), left: len(msgs)}
	routes := router{p: p, side: side, began: e.now}
	for i := range msgs {
		m, it := &msgs[i], &c.items[i]
		to, err := routes.find(ctx, m)
		switch {
		case err != nil:
		case p.opts.marshaler == nil || side != nil || m.Tombstone:
			it.stamp = e.encode(m, &it.record).UnixMilli()
		default:
			var stamp time.Time
			if stamp, err = e.marshal(p.opts.marshaler, m, &it.record); err != nil {
				err = fmt.Errorf("marshal: %w", err)
			}
			it.stamp = stamp.UnixMilli()
		}
		if err != nil {
			c.refuse(it, m.Topic, m.Key, fmt.Errorf("kafka: %w", err))
			continue
		}
		key := m.Key
		if key == "" {
			key = string(it.record.Key)
		}
		it.size, it.topic, it.partition = recordSize(&it.record), to.topic, to.partition(key)
		if limit := p.opts.maxRequestBytes; limit != 0 && it.size > p.room(limit) {
			c.refuse(it, m.Topic, key, fmt.Errorf("kafka: %w: a record of %d bytes does not fit max_request_bytes, which is %d", transports.ErrInvalid, it.size, limit))
		}
	}
	reportPartitions(ctx, c)
	return p.deliver(ctx, c)
}

// publishRecord writes a record that is no message.
func (p *producer) publishRecord(ctx context.Context, spec topicSpec, partition int32, record sarama.Record) error {
	to, err := p.destination(ctx, spec)
	if err != nil {
		return err
	}
	return p.deliver(ctx, singleCall(record, to.topic, partition))
}

// destination is a topic that exists as declared.
type destination struct {
	topic  *outTopic
	layout *layout
}

func (d destination) partition(key string) int32 {
	n := len(d.layout.leaders)
	switch {
	case d.topic.spec.source != "":
		return 0
	case key != "":
		return int32(keyhash.Partition(d.topic.spec.config.Partitioner, key, n))
	}
	turn := int32(d.topic.turn.Add(1) % uint32(n))
	for tries := n; tries > 1 && d.layout.leaders[turn].addr == ""; tries-- {
		turn = int32(d.topic.turn.Add(1) % uint32(n))
	}
	return turn
}

// router finds the destinations of one call, asking once for each.
type router struct {
	p     *producer
	side  *topicSpec
	began time.Time

	// One partition count serves a topic for the whole call.
	first  *layout
	others map[string]*layout

	last   *transports.Message
	to     destination
	err    error
	failed map[topicSpec]error
}

func (r *router) find(ctx context.Context, m *transports.Message) (destination, error) {
	if r.last != nil && r.last.Topic == m.Topic && r.last.Config == m.Config {
		return r.to, r.err
	}
	spec := topicSpec{name: m.Topic, config: m.TopicConfig(), createOnly: createonly.In(ctx)}
	if r.side != nil {
		spec = *r.side
	}
	r.last = m
	if r.err = r.failed[spec]; r.err != nil {
		return r.to, r.err
	}
	if r.to, r.err = r.p.destination(ctx, spec); r.err == nil {
		r.to.layout, r.err = r.pin(ctx, r.to)
	}
	if r.err != nil {
		if r.failed == nil {
			r.failed = map[topicSpec]error{}
		}
		r.failed[spec] = r.err
	}
	return r.to, r.err
}

// pin returns the layout that the call has used for the topic, or else a recent one.
func (r *router) pin(ctx context.Context, to destination) (l *layout, err error) {
	name := to.topic.spec.name
	if r.first != nil && r.first.name == name {
		return r.first, nil
	}
	if l = r.others[name]; l != nil {
		return l, nil
	}
	if l, err = r.p.recent(ctx, to, r.began); err != nil {
		return nil, err
	}
	switch {
	case r.first == nil:
		r.first = l
	case r.others == nil:
		r.others = map[string]*layout{name: l}
	default:
		r.others[name] = l
	}
	return l, nil
}

// outTopic is one declaration that messages are published under.
type outTopic struct {
	spec       topicSpec
	turn       atomic.Uint32       // of messages with no key
	checking   *semaphore.Weighted // held by the one caller that asks the cluster about it
	checked    atomic.Bool
	refreshing atomic.Bool // in the background
}

type topicCache struct {
	mu     sync.RWMutex
	topics map[topicSpec]*outTopic
}

func (c *topicCache) get(spec topicSpec) *outTopic {
	c.mu.RLock()
	topic := c.topics[spec]
	c.mu.RUnlock()
	if topic != nil {
		return topic
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topics[spec] == nil {
		c.topics[spec] = &outTopic{spec: spec, checking: semaphore.NewWeighted(1)}
	}
	return c.topics[spec]
}

func (p *producer) destination(ctx context.Context, spec topicSpec) (destination, error) {
	topic := p.topics.get(spec)
	if !topic.checked.Load() {
		if err := p.check(ctx, topic); err != nil {
			return destination{}, err
		}
	}
	return destination{topic, p.cluster.known(spec.name)}, nil
}

func (p *producer) check(ctx context.Context, topic *outTopic) error {
	ctx, cancel := context.WithTimeoutCause(ctx, p.opts.timeout, errPublishTimeout)
	defer cancel()
	if topic.checking.Acquire(ctx, 1) != nil {
		return contextError(ctx, nil)
	}
	defer topic.checking.Release(1)
	if topic.checked.Load() {
		return nil
	}
	_, err := p.declarer.declareTopic(ctx, topic.spec)
	if topic.spec.createOnly && errors.Is(err, transports.ErrMismatch) {
		p.cluster.log.Warn("kafka: outbox messages carry a declaration that differs from their topic, and are sent all the same", "error", err)
		err = nil
	}
	topic.checked.Store(err == nil)
	return err
}

// recent returns a layout that was no older than layoutMaxAge when the call began.
// It rides out an outage as the publish itself would.
func (p *producer) recent(ctx context.Context, to destination, began time.Time) (*layout, error) {
	topic, age := to.topic, began.Sub(to.layout.asked)
	if topic.spec.source != "" || age <= layoutRefreshAge { // a side topic's records all go to its first partition
		return to.layout, nil
	}
	if age <= layoutMaxAge {
		p.refreshSoon(topic)
		return to.layout, nil
	}
	ctx, cancel := context.WithDeadlineCause(ctx, began.Add(p.opts.timeout), errPublishTimeout)
	defer cancel()
	if topic.checking.Acquire(ctx, 1) != nil {
		return nil, fmt.Errorf("count the partitions of %q: %w", topic.spec.name, contextError(ctx, nil))
	}
	defer topic.checking.Release(1)
	var last error
	for failures := 1; ; failures++ {
		if l := p.cluster.known(topic.spec.name); began.Sub(l.asked) <= layoutMaxAge {
			return l, nil
		}
		_, err := p.declarer.ensure(ctx, topic.spec)
		if last == nil || ctx.Err() == nil {
			last = err
		}
		switch {
		case err == nil:
		case ctx.Err() == nil && permanent(err):
			return nil, err
		case !retryBackoff.Wait(ctx, failures):
			return nil, fmt.Errorf("count the partitions of %q: %w", topic.spec.name, contextError(ctx, last))
		}
	}
}
