package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/lanebus/lanebus/transports"
)

// tail reads a topic with no group.
type tail struct {
	topic   *layout // at the start
	log     *slog.Logger
	fetcher *fetcher
	ready   chan struct{}

	mu      sync.Mutex
	streams []*stream
}

// Tail implements [transports.Tailer].
func (o *operator) Tail(ctx context.Context, topic string, from transports.Target, ready func(), visit func(transports.Delivery) error) error {
	layouts, err := o.cluster.existing(ctx, topic)
	if err != nil {
		return wrap(err)
	}
	starts, err := o.cluster.locate(ctx, layouts[0], from)
	if err != nil {
		return wrap(err)
	}
	bound, unbind := o.cluster.bind(ctx)
	defer unbind()
	life, end := context.WithCancelCause(bound)
	tl := &tail{log: o.cluster.log, topic: layouts[0], ready: make(chan struct{}, 1)}
	var warned time.Time
	tl.fetcher = o.source.newFetcher(life, func(err error) {
		switch {
		case err == nil:
		case !transient(err):
			end(err)
		case time.Since(warned) > time.Minute:
			warned = time.Now()
			o.cluster.log.Warn("kafka: the tail is held up; retrying", "error", err)
		}
	})
	var watching sync.WaitGroup
	defer func() {
		end(nil)
		watching.Wait()
		tl.fetcher.close()
		for _, st := range tl.streams {
			tl.fetcher.remove(st)
		}
	}()
	tl.follow(starts)
	watching.Go(func() {
		watch := newTopicWatch(o.cluster, layouts...)
		size := len(layouts[0].leaders)
		watch.run(life, func(err error) { end(wrap(err)) }, func(l *layout) {
			for ; size < len(l.leaders) && len(from.Offsets) == 0; size++ {
				tl.follow(offsets{{topic, int32(size)}: 0})
			}
		})
	})
	ready()
	if err := tl.pass(life, visit); err != nil || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("kafka: tail %q: %w", topic, context.Cause(life))
}

func (tl *tail) follow(starts offsets) {
	var streams []*stream
	for tp, offset := range starts {
		streams = append(streams, newStream(tp.topic, tl.topic.id, tp, offset, position{offset, noEpoch}, tl.ready))
	}
	tl.mu.Lock()
	tl.streams = append(tl.streams, streams...)
	tl.mu.Unlock()
	tl.fetcher.add(streams...)
}

// pass visits a chunk of each stream in turn, until life ends or visit fails.
func (tl *tail) pass(life context.Context, visit func(transports.Delivery) error) error {
	for {
		select {
		case <-tl.ready:
		case <-life.Done():
			return nil
		}
		tl.mu.Lock()
		streams := tl.streams
		tl.mu.Unlock()
		for _, st := range streams {
			c, more := tl.fetcher.next(st)
			if more {
				signal(tl.ready)
			}
			if c.gap != nil && !c.gap.isCut() {
				tl.log.Warn("kafka: the broker deleted records before the tail read them", "topic", tl.topic.name, "from", c.gap.from, "to", c.gap.to)
			}
			for i := 0; i < len(c.deliveries) && life.Err() == nil; i++ {
				if err := visit(c.deliveries[i]); err != nil {
					return err
				}
			}
			clear(c.deliveries)
			c.recycle()
		}
	}
}
