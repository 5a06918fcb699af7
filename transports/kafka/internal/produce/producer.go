// Package produce writes records in order, and learns what became of each.
package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/topology"
	"github.com/lanebus/lanebus/transports/kafka/internal/wire"
)

const (
	defaultRequestBytes = 8 << 20

	// cautiousRequestBytes is what Azure Event Hubs takes. A broker hangs up on a
	// request that is too large for it, without saying why, so for cautionTime
	// after that requests stay within this size.
	cautiousRequestBytes = 1_046_528
	cautionTime          = time.Minute

	// Upper bounds on what the protocol adds, beside the client's name. A
	// partition's includes the longest name of a topic.
	requestOverhead   = 64
	partitionOverhead = 384
)

// Producer writes idempotently and waits for all replicas. Each broker has one
// request on its way at a time, and whatever any caller queues meanwhile makes
// up the next: batches grow with the load, and nothing waits for a timer.
type Producer struct {
	cluster  *conn.Cluster
	declarer *topology.Declarer
	opts     Options
	topics   topicCache
	workers  sync.WaitGroup

	mu      sync.Mutex
	queues  map[conn.TopicPartition]*outQueue
	senders map[string]*sender // by broker address
	failing map[*outQueue]struct{}
	id      int64 // a producer ID that queues may start from
	closed  bool
}

type sender struct {
	addr  string
	ready []*outQueue
	wake  chan struct{}

	cautiousUntil time.Time
}

// Options holds the public options that bear on publishing.
type Options struct {
	Marshaler       wire.Marshaler
	Timeout         time.Duration
	MaxRequestBytes int
}

// New starts nothing until it has records.
func New(declarer *topology.Declarer, opts Options) *Producer {
	return &Producer{
		cluster: declarer.Cluster, declarer: declarer, opts: opts, topics: topicCache{topics: map[topology.TopicSpec]*outTopic{}}, id: noProducerID,
		queues: map[conn.TopicPartition]*outQueue{}, senders: map[string]*sender{}, failing: map[*outQueue]struct{}{},
	}
}

// deliver queues the call's records and waits for their fates.
func (p *Producer) deliver(ctx context.Context, c *call) error {
	p.enqueue(ctx, c)
	timeout := time.NewTimer(p.opts.Timeout)
	defer timeout.Stop()
	for open := len(c.items); ; timeout.Reset(p.opts.Timeout) {
		select {
		case <-c.done:
		case <-ctx.Done():
			p.abandon(c, conn.ContextError(ctx, nil))
		case <-p.cluster.Life.Done():
			p.abandon(c, transports.ErrClosed)
		case <-timeout.C:
			p.mu.Lock()
			moving := c.open < open
			open = c.open
			p.mu.Unlock()
			if moving { // a huge batch is no outage
				continue
			}
			p.abandon(c, fmt.Errorf("%w (%v): %w", errPublishTimeout, p.opts.Timeout, context.DeadlineExceeded))
		}
		return c.err()
	}
}

func (p *Producer) enqueue(ctx context.Context, c *call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || ctx.Err() != nil {
		return
	}
	for i := range c.items {
		it := &c.items[i]
		if it.settled {
			continue
		}
		at := conn.TopicPartition{Topic: it.topic.spec.Name, Partition: it.partition}
		q := p.queues[at]
		if q == nil {
			q = &outQueue{at: at, producerID: noProducerID}
			p.queues[at] = q
		}
		q.waiting = append(q.waiting, it)
		if !q.active {
			q.spec = it.topic.spec
			p.schedule(q)
		}
	}
}

// abandon settles what is still open, so that none of it is sent for the first time later.
func (p *Producer) abandon(c *call, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	reasons := map[*outQueue]error{}
	for i := range c.items {
		it := &c.items[i]
		if it.settled {
			continue
		}
		at := conn.TopicPartition{Topic: it.topic.spec.Name, Partition: it.partition}
		q := p.queues[at]
		if reasons[q] == nil {
			reasons[q] = fmt.Errorf("kafka: publish to %q: %w", at.Topic, cause)
			last := p.cluster.OverQuota(conn.ProduceTraffic(p.cluster.Leader(at).Addr))
			if q != nil && q.lastErr != nil {
				last = q.lastErr
			}
			if last != nil {
				reasons[q] = fmt.Errorf("%w, after: %w", reasons[q], last)
			}
		}
		c.settle(it, reasons[q])
	}
	for q := range reasons {
		if q != nil {
			q.waiting = slices.DeleteFunc(q.waiting, func(it *item) bool { return it.settled })
		}
	}
}

// schedule hands a queue to the sender of its leader, if it has anything to send.
func (p *Producer) schedule(q *outQueue) {
	if q.active = !p.closed && q.prune(); !q.active {
		delete(p.failing, q)
		q.failures, q.lastErr = 0, nil
		return
	}
	addr := p.cluster.Leader(q.at).Addr
	s := p.senders[addr]
	if s == nil {
		s = &sender{addr: addr, wake: make(chan struct{}, 1)}
		p.senders[addr] = s
		p.workers.Go(func() { p.serve(p.cluster.Life, s) })
	}
	s.ready = append(s.ready, q)
	conn.Signal(s.wake)
}

func (p *Producer) serve(ctx context.Context, s *sender) {
	for {
		select {
		case <-s.wake:
			// Records wait for the quota in their queues, from which a caller can withdraw them.
			if p.cluster.AwaitQuota(ctx, conn.ProduceTraffic(s.addr)) == nil {
				p.sendReady(ctx, s)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (p *Producer) sendReady(ctx context.Context, s *sender) {
	if err := p.identify(ctx, s); err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, q := range s.ready {
			if p.note(q, err); conn.Permanent(err) {
				q.failAll(err)
			}
		}
		p.recoverSoon(s.ready)
		s.ready = nil
		return
	}
	queues, req, size := p.gather(s)
	if len(queues) == 0 {
		return
	}
	res, err := conn.Send(ctx, p.cluster, s.addr, (*sarama.Broker).Produce, req)

	p.mu.Lock()
	defer p.mu.Unlock()
	if conn.HungUp(err) && !conn.IsUnsent(err) && size > p.room(cautiousRequestBytes) {
		s.cautiousUntil = time.Now().Add(cautionTime)
	}
	var failed []*outQueue
	for _, q := range queues {
		outcome := err
		if err == nil {
			outcome = sarama.ErrIncompleteResponse
			if block := res.GetBlock(q.at.Topic, q.at.Partition); block != nil {
				outcome = conn.CodeError(block.Err)
			}
		}
		if q.conclude(outcome) {
			p.note(q, outcome)
			failed = append(failed, q)
		} else {
			p.note(q, nil)
			p.schedule(q)
		}
	}
	p.recoverSoon(failed)
}

// identify gets a producer ID if there is none to give to a new queue.
func (p *Producer) identify(ctx context.Context, s *sender) error {
	p.mu.Lock()
	needed := slices.ContainsFunc(s.ready, func(q *outQueue) bool { return !q.identify(p.id) })
	p.mu.Unlock()
	if !needed {
		return nil
	}
	res, err := conn.AskAny(ctx, p.cluster, (*sarama.Broker).InitProducerID, sarama.InitProducerIDRequest{Version: 1})
	if err == nil {
		err = conn.CodeError(res.Err)
	}
	if err != nil {
		return fmt.Errorf("get a producer ID: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.id = res.ProducerID
	return nil
}

// room returns how many bytes of one partition's records fit a request of limit bytes.
func (p *Producer) room(limit int) int {
	config := p.cluster.Config
	if config.Producer.Compression != sarama.CompressionNone {
		limit -= limit/200 + requestOverhead // what cannot be compressed grows
	}
	return limit - requestOverhead - len(config.ClientID) - partitionOverhead
}

// gather takes a batch from each ready queue, as far as the request has room. Those
// that are left out come first in the next.
func (p *Producer) gather(s *sender) (taken []*outQueue, req *sarama.ProduceRequest, size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	req = &sarama.ProduceRequest{Version: 7, RequiredAcks: sarama.WaitForAll, Timeout: int32(conn.BrokerTimeout.Milliseconds())}
	limit := cmp.Or(p.opts.MaxRequestBytes, defaultRequestBytes)
	if !s.cautiousUntil.IsZero() && time.Until(s.cautiousUntil) > 0 {
		limit = min(limit, cautiousRequestBytes)
	}
	ready, room := s.ready, p.room(limit)
	s.ready, taken = nil, ready[:0]
	for _, q := range ready {
		if !q.prune() || size > 0 && size+q.least() > room || !q.identify(p.id) {
			p.schedule(q)
			continue
		}
		b := q.next(p.cluster.Config, min(room-size, maxBatchBytes))
		b.inFlight = true
		req.AddBatch(q.at.Topic, q.at.Partition, b.wire)
		taken, size = append(taken, q), size+b.size+partitionOverhead
	}
	return taken, req, size
}

// note records a queue's failure, or with a nil err the end of them.
func (p *Producer) note(q *outQueue, err error) {
	if q.lastErr = err; err == nil {
		if q.failures > 0 {
			delete(p.failing, q)
		}
		q.failures = 0
		return
	}
	if q.failures++; q.failures == 1 {
		q.failingAt = time.Now()
	}
	if _, known := p.failing[q]; !known && time.Since(q.failingAt) > conn.TroubleAfter {
		if len(p.failing) == 0 {
			p.cluster.Log.Warn("kafka: publishing is held up; retrying", "topic", q.at.Topic, "partition", q.at.Partition, "error", err)
		}
		p.failing[q] = struct{}{}
	}
}

// Trouble reports a partition that keeps refusing its records.
func (p *Producer) Trouble() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for q := range p.failing {
		return fmt.Errorf("kafka: publish to %v: %w", q.at, q.lastErr)
	}
	return nil
}

// recoverSoon lets the queues go on after a pause and a fresh look at their
// topics, which it recreates if they are gone. Other queues do not wait for it.
func (p *Producer) recoverSoon(queues []*outQueue) {
	byTopic := map[topology.TopicSpec][]*outQueue{}
	for _, q := range queues {
		byTopic[q.spec] = append(byTopic[q.spec], q)
	}
	for spec, queues := range byTopic {
		failures := queues[0].failures
		p.spawn(func(ctx context.Context) {
			conn.RetryBackoff.Wait(ctx, failures)
			layouts, err := p.declarer.Ensure(ctx, spec)
			p.mu.Lock()
			defer p.mu.Unlock()
			for _, q := range queues {
				switch {
				case err == nil && int(q.at.Partition) >= len(layouts[0].Leaders):
					q.failAll(errors.New("the topic was recreated with fewer partitions"))
				case err != nil && conn.Permanent(err):
					q.failAll(err)
				}
				p.schedule(q)
			}
		})
	}
}

func (p *Producer) refreshSoon(topic *outTopic) {
	if topic.refreshing.Swap(true) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spawn(func(ctx context.Context) {
		defer topic.refreshing.Store(false)
		if layouts, err := p.cluster.Describe(ctx, topic.spec.Name); err != nil || layouts[0].Err != nil {
			conn.RetryBackoff.Wait(ctx, 5) // or every publish would ask again
		}
	})
}

// spawn needs the mutex.
func (p *Producer) spawn(work func(context.Context)) {
	if !p.closed {
		p.workers.Go(func() { work(p.cluster.Life) })
	}
}

// Close follows the cluster's, which ends all work.
func (p *Producer) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.workers.Wait()
}
