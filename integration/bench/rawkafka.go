package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/transports"
)

// fetchWait only shortens the closing of a consumer: a fetch returns as soon as
// there is a record.
const fetchWait = 100 * time.Millisecond

// tuneSarama gives raw and Watermill the durability that Lanebus has by default.
func tuneSarama(config *sarama.Config) *sarama.Config {
	config.Version = sarama.V3_6_0_0
	config.ChannelBufferSize = 1024
	config.Metadata.Full = false
	config.Metadata.AllowAutoTopicCreation = false
	config.Metadata.Retry.Max, config.Metadata.Retry.Backoff = 100, 50*time.Millisecond
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Retry.Max = 100
	config.Producer.Partitioner = sarama.NewMurmur2Partitioner
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.MaxWaitTime = fetchWait
	return config
}

// rawSarama is sarama's idempotent async producer and its consumer group. Its
// records are a key and a body, with no ID and no header.
type rawSarama struct {
	topic    string
	hosts    []string
	producer sarama.AsyncProducer
}

// pending is one call of publish.
type pending struct {
	left    atomic.Int64
	failure atomic.Pointer[sarama.ProducerError]
	done    chan struct{}
}

func (p *pending) settle() {
	if p.left.Add(-1) == 0 {
		close(p.done)
	}
}

func openSarama(ctx context.Context, r *round) (client, error) { return newRawSarama(ctx, r) }

func newRawSarama(ctx context.Context, r *round) (*rawSarama, error) {
	hosts, err := createKafkaTopic(ctx, r)
	if err != nil {
		return nil, err
	}
	config := tuneSarama(sarama.NewConfig())
	config.Producer.Idempotent, config.Net.MaxOpenRequests = true, 1
	if r.batched {
		// Left alone it sends a batch's first message by itself, and waits for the answer.
		config.Producer.Flush.Messages, config.Producer.Flush.Frequency = batchSize, 5*time.Millisecond
	}
	producer, err := sarama.NewAsyncProducer(hosts, config)
	if err != nil {
		return nil, err
	}
	var results sync.WaitGroup
	results.Go(func() {
		for m := range producer.Successes() {
			m.Metadata.(*pending).settle()
		}
	})
	results.Go(func() {
		for failure := range producer.Errors() {
			call := failure.Msg.Metadata.(*pending)
			call.failure.Store(failure)
			call.settle()
		}
	})
	r.atEnd(func(context.Context) error {
		producer.AsyncClose()
		results.Wait()
		return nil
	})
	return &rawSarama{topic: r.topic, hosts: hosts, producer: producer}, nil
}

func (c *rawSarama) publish(ctx context.Context, bodies [][]byte) error {
	return c.send(ctx, bodies, false)
}

func (c *rawSarama) fill(ctx context.Context, bodies [][]byte) error { return c.publish(ctx, bodies) }

// send can add the ID that Watermill's own publisher would.
func (c *rawSarama) send(ctx context.Context, bodies [][]byte, withID bool) error {
	call := &pending{done: make(chan struct{})}
	call.left.Store(int64(len(bodies)))
	records := make([]sarama.ProducerMessage, len(bodies))
	for i, body := range bodies {
		m := &records[i]
		m.Topic, m.Key, m.Value, m.Metadata = c.topic, sarama.StringEncoder(keyOf(body)), sarama.ByteEncoder(body), call
		if withID {
			m.Headers = []sarama.RecordHeader{{Key: []byte(transports.HeaderID), Value: []byte(uuid.NewString())}}
		}
		c.producer.Input() <- m
	}
	select {
	case <-call.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if failure := call.failure.Load(); failure != nil {
		return failure
	}
	return nil
}

func (c *rawSarama) consume(ctx context.Context, handle func([]byte) error) error {
	group, err := sarama.NewConsumerGroup(c.hosts, kafkaGroup(c.topic), tuneSarama(sarama.NewConfig()))
	if err != nil {
		return err
	}
	defer group.Close()
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{c.topic}, claimHandler(handle))
	}
	return err
}

type claimHandler func([]byte) error

func (claimHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (claimHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

// ConsumeClaim marks once for each run of records.
func (handle claimHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	records := claim.Messages()
	for m := range records {
		if err := handle(m.Value); err != nil {
			return err
		}
		if len(records) == 0 || m.Offset%ackEvery == 0 {
			session.MarkMessage(m, "")
		}
	}
	return nil
}

// franz is franz-go, whose defaults are idempotent with all-replica acks.
type franz struct {
	topic    string
	hosts    []string
	producer *kgo.Client
}

func openFranz(ctx context.Context, r *round) (client, error) {
	hosts, err := createKafkaTopic(ctx, r)
	if err != nil {
		return nil, err
	}
	producer, err := newFranzClient(hosts, kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return nil, err
	}
	r.atEnd(func(context.Context) error {
		producer.Close()
		return nil
	})
	return &franz{topic: r.topic, hosts: hosts, producer: producer}, nil
}

func newFranzClient(hosts []string, opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(opts, kgo.SeedBrokers(hosts...), kgo.DisableClientMetrics(), kgo.MetadataMinAge(fetchWait))...)
}

func (c *franz) publish(ctx context.Context, bodies [][]byte) error {
	slab, records := make([]kgo.Record, len(bodies)), make([]*kgo.Record, len(bodies))
	for i, body := range bodies {
		slab[i] = kgo.Record{Topic: c.topic, Key: []byte(keyOf(body)), Value: body}
		records[i] = &slab[i]
	}
	return c.producer.ProduceSync(ctx, records...).FirstErr()
}

func (c *franz) fill(ctx context.Context, bodies [][]byte) error { return c.publish(ctx, bodies) }

func (c *franz) consume(ctx context.Context, handle func([]byte) error) error {
	consumer, err := newFranzClient(c.hosts, kgo.ConsumerGroup(kafkaGroup(c.topic)), kgo.ConsumeTopics(c.topic),
		kgo.FetchMaxWait(fetchWait))
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if err := handle(record.Value); err != nil {
				return err
			}
		}
	}
}
