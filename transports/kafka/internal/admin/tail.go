package admin

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/fetch"
	"github.com/lanebus/lanebus/transports/kafka/internal/topology"
)

// tail reads a topic with no group.
type tail struct {
	topic   *conn.Layout // at the start
	log     *slog.Logger
	fetcher *fetch.Fetcher
	ready   chan struct{}

	mu      sync.Mutex
	streams []*fetch.Stream
}

// Tail implements [transports.Tailer].
func (o *Operator) Tail(ctx context.Context, topic string, from transports.Target, ready func(), visit func(transports.Delivery) error) error {
	layouts, err := o.Cluster.Existing(ctx, topic)
	if err != nil {
		return conn.Wrap(err)
	}
	starts, err := fetch.Locate(ctx, o.Cluster, layouts[0], from)
	if err != nil {
		return conn.Wrap(err)
	}
	bound, unbind := o.Cluster.Bind(ctx)
	defer unbind()
	life, end := context.WithCancelCause(bound)
	tl := &tail{log: o.Cluster.Log, topic: layouts[0], ready: make(chan struct{}, 1)}
	var warned time.Time
	tl.fetcher = o.Source.NewFetcher(life, func(err error) {
		switch {
		case err == nil:
		case !conn.Transient(err):
			end(err)
		case time.Since(warned) > time.Minute:
			warned = time.Now()
			o.Cluster.Log.Warn("kafka: the tail is held up; retrying", "error", err)
		}
	})
	var watching sync.WaitGroup
	defer func() {
		end(nil)
		watching.Wait()
		tl.fetcher.Close()
		for _, st := range tl.streams {
			tl.fetcher.Remove(st)
		}
	}()
	tl.follow(starts)
	watching.Go(func() {
		watch := topology.NewTopicWatch(o.Cluster, layouts...)
		size := len(layouts[0].Leaders)
		watch.Run(life, func(err error) { end(conn.Wrap(err)) }, func(l *conn.Layout) {
			for ; size < len(l.Leaders) && len(from.Offsets) == 0; size++ {
				tl.follow(fetch.Offsets{{Topic: topic, Partition: int32(size)}: 0})
			}
		})
	})
	ready()
	if err := tl.pass(life, visit); err != nil || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("kafka: tail %q: %w", topic, context.Cause(life))
}

func (tl *tail) follow(starts fetch.Offsets) {
	var streams []*fetch.Stream
	for tp, offset := range starts {
		streams = append(streams, fetch.NewStream(tp.Topic, tl.topic.ID, tp, offset, conn.Position{Offset: offset, Epoch: conn.NoEpoch}, tl.ready))
	}
	tl.mu.Lock()
	tl.streams = append(tl.streams, streams...)
	tl.mu.Unlock()
	tl.fetcher.Add(streams...)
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
			c, more := tl.fetcher.Next(st)
			if more {
				conn.Signal(tl.ready)
			}
			if c.Gap != nil && !c.Gap.IsCut() {
				tl.log.Warn("kafka: the broker deleted records before the tail read them", "topic", tl.topic.Name, "from", c.Gap.From, "to", c.Gap.To)
			}
			for i := 0; i < len(c.Deliveries) && life.Err() == nil; i++ {
				if err := visit(c.Deliveries[i]); err != nil {
					return err
				}
			}
			clear(c.Deliveries)
			c.Recycle()
		}
	}
}
