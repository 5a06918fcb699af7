package interop_test

import (
	"context"
	"errors"
	"fmt"
	"hash/adler32"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

// redriving is two members of "sub". A body is "<key> <name>".
type redriving struct {
	*testing.T
	url     string
	topic   bus.Topic[[]byte]
	members [2]*bus.Bus
	runs    *runs
	send    func(bodies [][]byte)
	mended  atomic.Bool
	hold    func(ctx context.Context, body string)

	holding atomic.Int32
	release chan struct{}
}

func keyOf(body []byte) string { return strings.Fields(string(body))[0] }

func newRedriving(t *testing.T, url string, partitioner bus.Partitioner) *redriving {
	t.Parallel()
	r := &redriving{T: t, url: url, runs: watchRuns(t), topic: bus.Topic[[]byte]{Name: testenv.Name(t), Key: keyOf, Partitioner: partitioner}}
	r.release = make(chan struct{})
	r.hold = func(ctx context.Context, body string) {
		if !strings.Contains(body, "held") {
			time.Sleep(5 * time.Millisecond)
			return
		}
		r.holding.Add(1)
		select {
		case <-r.release:
		case <-ctx.Done():
		}
	}
	r.send = func(bodies [][]byte) { must(t, r.topic.Publish(t.Context(), r.members[0], bodies...)) }
	return r
}

func (r *redriving) start() {
	for i := range r.members {
		r.members[i] = open(r.T, r.url)
		must(r.T, r.topic.Subscribe(r.Context(), r.members[i], "sub", func(ctx context.Context, m handler.Message[[]byte]) error {
			if !r.mended.Load() {
				return handler.Permanent(errors.New("broken"))
			}
			if _, leaked := m.Headers[transports.HeaderDeadPartition]; leaked {
				r.Errorf("a handler got the headers %q", m.Headers)
			}
			defer r.runs.begin(fmt.Sprint("member ", i), m.Key, string(m.Data))()
			r.hold(ctx, string(m.Data))
			return nil
		}, &bus.SubscribeOptions{ListenerCount: 32}))
		run(r.T, r.members[i])
	}
}

func (r *redriving) awaitEven(partitions int) {
	r.Helper()
	if strings.HasPrefix(r.url, "kafka") {
		await(r.T, "an even split", func() bool { return owned(r.members[0]) == partitions/2 && owned(r.members[1]) == partitions/2 })
		return
	}
	await(r.T, "both members", func() bool {
		lag, err := admin.LagOf(r.Context(), r.members[0], r.sub())
		return err == nil && lag.Members == 2
	})
}

func (r *redriving) sub() admin.Subscription {
	return admin.Subscription{Topic: r.topic.Name, Name: "sub"}
}

func bodies(name string, keys, each int) (all [][]byte) {
	for n := range keys * each {
		all = append(all, fmt.Appendf(nil, "k%d %s%d", n%keys, name, n))
	}
	return all
}

func (r *redriving) bury(letters [][]byte) {
	r.send(letters)
	await(r.T, "the dead letters", func() bool {
		return int(r.members[0].Stats()[0].DeadLettered+r.members[1].Stats()[0].DeadLettered) >= len(letters)
	})
	r.mended.Store(true)
}

func (r *redriving) redrive() int {
	n, err := admin.Redrive(r.Context(), r.members[0], r.sub(), nil)
	must(r.T, err)
	return n
}

// redriveBesideTraffic redrives while every key is running, and has more to run.
func (r *redriving) redriveBesideTraffic(partitions int) {
	r.send(bodies("held", 20, 1))
	await(r.T, "every key to run", func() bool { return r.holding.Load() == 20 })
	redriven := r.redrive()
	r.send(bodies("live", 20, 25))
	time.Sleep(2 * time.Second) // time for a letter to start in the wrong member
	close(r.release)
	r.send(bodies("later", 20, 25))
	r.runs.await(r.T, 20+redriven+1000)
	r.awaitEven(partitions)
}

// placeByOwnHash sends as a client whose partitioner is like none of ours.
func (r *redriving) placeByOwnHash(partitions *int) {
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(servers.KafkaHosts(r.url), ",")...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableClientMetrics(), kgo.DisableIdempotentWrite())
	must(r.T, err)
	r.Cleanup(client.Close)
	r.send = func(bodies [][]byte) {
		client.PurgeTopicsFromProducing(r.topic.Name)
		var records []*kgo.Record
		for _, body := range bodies {
			key := []byte(keyOf(body))
			records = append(records, &kgo.Record{Topic: r.topic.Name, Key: key, Value: body, Partition: int32(adler32.Checksum(key) % uint32(*partitions))})
		}
		must(r.T, client.ProduceSync(r.Context(), records...).FirstErr())
	}
}

// addPartitions follows docs/kafka.md. Nothing is being published.
func (r *redriving) addPartitions(count int) {
	await(r.T, "no lag", func() bool {
		lag, err := admin.LagOf(r.Context(), r.members[0], r.sub())
		return err == nil && lag.Waiting == 0
	})
	must(r.T, servers.WithKafka(r.url, func(client *kgo.Client) error {
		res, err := (&kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: r.topic.Name, Count: int32(count)}}}).
			RequestWith(r.Context(), client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(res.Topics[0].ErrorCode)
	}))
	time.Sleep(5 * time.Second)
	r.awaitEven(count)
}

func TestRedrivenKeyNeverRunsInTwoMembers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		partitioner    bus.Partitioner
		foreign, grown bool
	}{
		"murmur2": {}, "fnv1a and grown": {partitioner: bus.FNV1a, grown: true},
		"foreign": {foreign: true}, "foreign and grown": {foreign: true, grown: true},
	} {
		t.Run("kafka "+name, func(t *testing.T) {
			r, partitions := newRedriving(t, testenv.Kafka(t), c.partitioner), 8
			if c.foreign {
				r.placeByOwnHash(&partitions)
			}
			r.start()
			r.awaitEven(partitions)
			r.bury(bodies("dead", 20, 20))
			if c.grown {
				partitions = 14
				r.addPartitions(partitions)
			}
			r.redriveBesideTraffic(partitions)
		})
	}
	for _, foreign := range []bool{false, true} {
		t.Run(fmt.Sprint("rabbitmq foreign ", foreign), func(t *testing.T) {
			r := newRedriving(t, testenv.RabbitMQ(t), bus.Murmur2)
			r.start()
			r.awaitEven(8)
			if foreign {
				publisher, err := wmamqp.NewPublisher(wmamqp.NewDurablePubSubConfig(r.url, nil), wm.NopLogger{})
				must(t, err)
				t.Cleanup(func() { must(t, publisher.Close()) })
				r.send = func(bodies [][]byte) {
					msgs := make([]*message.Message, len(bodies))
					for i, body := range bodies {
						msgs[i] = message.NewMessage(string(body), body)
						msgs[i].Metadata.Set(transports.HeaderKey, keyOf(body))
					}
					must(t, publisher.Publish(r.topic.Name, msgs...))
				}
			}
			r.bury(bodies("dead", 20, 20))
			r.redriveBesideTraffic(8)
		})
	}
}

func TestSlowRedriveLeavesOtherMembersTheirWork(t *testing.T) {
	r := newRedriving(t, testenv.Kafka(t), bus.Murmur2)
	running, release := make(chan struct{}, 8), make(chan struct{})
	r.hold = func(ctx context.Context, body string) {
		if body == "k0 dead0" {
			running <- struct{}{}
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
	}
	r.start()
	r.awaitEven(8)
	r.bury(bodies("dead", 1, 1))
	r.redrive()
	receive(t, running)
	r.awaitEven(8)
	r.send(bodies("live", 40, 1))
	r.runs.await(t, 39) // all but k0's
	close(release)
	r.runs.await(t, 41)
}

func TestAddingPartitionsByTheManualKeepsEachKeysOrder(t *testing.T) {
	t.Parallel()
	url, ledger, topic := testenv.Kafka(t), checker.New(), numberedTopic(t)
	r := &redriving{T: t, url: url, topic: bus.Topic[[]byte]{Name: topic.Name}}
	send := func(by *bus.Bus, from, to int) {
		must(t, topic.Publish(t.Context(), by, numbered(from, to)...))
		ledger.Sent(numbered(from, to)...)
	}
	topic.Partitions = 2
	send(open(t, url), 0, 100)

	topic.Partitions = 0
	publishers := []*bus.Bus{open(t, url), open(t, url)}
	for i := range r.members {
		r.members[i] = open(t, url)
		must(t, topic.Subscribe(t.Context(), r.members[i], "sub", func(_ context.Context, m handler.Message[checker.Message]) error {
			defer ledger.Handling(fmt.Sprint("member ", i), m.Data)(nil)
			time.Sleep(5 * time.Millisecond)
			return nil
		}, nil))
		run(t, r.members[i])
	}
	send(publishers[0], 100, 300)
	r.addPartitions(6)
	for i, by := range []*bus.Bus{publishers[0], publishers[1], publishers[0]} {
		send(by, 300+200*i, 500+200*i)
	}
	topic.Partitions = 6
	send(open(t, url), 900, 1000)
	testenv.Eventually(t, "every message", ledger.Pending)
	ledger.Verify(t, checker.Rules{Clean: true})
}
