package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/internal/keyhash"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/internal/letters"
)

// layoutMaxAge is how long a publisher goes without looking for new partitions.
const layoutMaxAge = 10 * time.Second

var errPublishTimeout = errors.New("the publish timeout passed")

// Publish implements [transports.Transport].
func (t *Transport) Publish(ctx context.Context, msgs []transports.Message) error {
	return t.publish(ctx, msgs, nil)
}

// DeadLetter implements [transports.Transport].
func (t *Transport) DeadLetter(ctx context.Context, sub transports.Subscription, msg transports.Message) error {
	return t.publish(ctx, []transports.Message{letters.Sign(msg, sub.Group())}, new(deadLetterSpec(sub)))
}

// publish sends each message to its own topic, or all to the first partition of side.
func (t *Transport) publish(ctx context.Context, msgs []transports.Message, side *topicSpec) error {
	if len(msgs) == 0 {
		return nil
	}
	c := newCall(len(msgs))
	e := encoder{now: time.Now(), left: len(msgs)}
	routes := router{t: t, side: side}
	for i := range msgs {
		m, it := &msgs[i], &c.items[i]
		to, err := routes.find(ctx, m)
		switch {
		case err != nil:
		case t.opts.Marshaler == nil || side != nil || m.Tombstone:
			it.stamp = e.encode(m, &it.record).UnixMilli()
		default:
			var stamp time.Time
			if stamp, err = e.marshal(t.opts.Marshaler, m, &it.record); err != nil {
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
	}
	reportPartitions(ctx, c)
	return t.producer.deliver(ctx, c)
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
	t    *Transport
	side *topicSpec

	last   *transports.Message
	to     destination
	err    error
	failed map[topicSpec]error
}

func (r *router) find(ctx context.Context, m *transports.Message) (destination, error) {
	if r.last != nil && r.last.Topic == m.Topic && r.last.Config == m.Config {
		return r.to, r.err
	}
	spec := topicSpec{name: m.Topic, config: m.TopicConfig()}
	if r.side != nil {
		spec = *r.side
	}
	r.last = m
	if r.err = r.failed[spec]; r.err != nil {
		return r.to, r.err
	}
	if r.to, r.err = r.t.destination(ctx, spec); r.err != nil {
		if r.failed == nil {
			r.failed = map[topicSpec]error{}
		}
		r.failed[spec] = r.err
	}
	return r.to, r.err
}

// outTopic is one declaration that messages are published under.
type outTopic struct {
	spec     topicSpec
	turn     atomic.Uint32 // of messages with no key
	checking chan struct{} // held by the one caller that checks the declaration
	checked  atomic.Bool
	looked   atomic.Int64 // when its layout was last asked for, in Unix nanoseconds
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
	if c.topics == nil {
		c.topics = map[topicSpec]*outTopic{}
	}
	if c.topics[spec] == nil {
		c.topics[spec] = &outTopic{spec: spec, checking: make(chan struct{}, 1)}
	}
	return c.topics[spec]
}

func (t *Transport) destination(ctx context.Context, spec topicSpec) (destination, error) {
	topic := t.topics.get(spec)
	if !topic.checked.Load() {
		if err := t.check(ctx, topic); err != nil {
			return destination{}, err
		}
	}
	if now, looked := time.Now().UnixNano(), topic.looked.Load(); time.Duration(now-looked).Abs() > layoutMaxAge && topic.looked.CompareAndSwap(looked, now) {
		t.producer.refreshSoon(spec.name)
	}
	return destination{topic, t.cluster.known(spec.name)}, nil
}

func (t *Transport) check(ctx context.Context, topic *outTopic) error {
	ctx, cancel := context.WithTimeoutCause(ctx, t.opts.PublishTimeout, errPublishTimeout)
	defer cancel()
	select {
	case topic.checking <- struct{}{}:
		defer func() { <-topic.checking }()
	case <-ctx.Done():
		return because(ctx, nil)
	}
	if topic.checked.Load() {
		return nil
	}
	_, err := t.declareTopic(ctx, topic.spec)
	topic.looked.Store(time.Now().UnixNano())
	topic.checked.Store(err == nil)
	return err
}
