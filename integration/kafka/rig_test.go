package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka"
)

func TestMain(m *testing.M) {
	// The sarama clients that stand in for other services start this one.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

const waitTimeout = 90 * time.Second

// rig is one topic, a subscription "sub" to it, and a second client to check with.
type rig struct {
	*testing.T
	url       string
	topic     bus.Topic[[]byte]
	sub       transports.Subscription
	transport *kafka.Transport
	peer      *kgo.Client
	check     *checker.ByID
}

// shared returns a rig on the shared broker, and makes the test parallel.
func shared(t *testing.T, partitions int) *rig {
	t.Helper()
	t.Parallel()
	return newRig(t, testenv.Kafka(t), testenv.Name(t), partitions)
}

func newRig(t *testing.T, url, topic string, partitions int) *rig {
	t.Helper()
	r := &rig{T: t, url: url, check: checker.NewByID(), topic: bus.Topic[[]byte]{Name: topic, Partitions: partitions}}
	r.sub = transports.Subscription{Topic: topic, Name: "sub", Config: transports.TopicConfig{Partitions: partitions}}
	r.transport, r.peer = r.open(url, nil), r.client()
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r.Output(), nil)) }

func (r *rig) open(url string, opts *kafka.Options) *kafka.Transport {
	r.Helper()
	if opts == nil {
		opts = &kafka.Options{}
	}
	opts.Logger = r.logger()
	transport, err := kafka.Open(r.Context(), url, opts)
	r.must(err)
	r.Cleanup(func() { _ = transport.Close() })
	return transport
}

func (r *rig) client(opts ...kgo.Opt) *kgo.Client {
	r.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(strings.Split(servers.KafkaHosts(r.url), ",")...),
		kgo.DisableClientMetrics(), kgo.MetadataMinAge(50*time.Millisecond), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	r.must(err)
	r.Cleanup(client.Close)
	return client
}

func (r *rig) declare() {
	r.Helper()
	r.must(r.transport.Declare(r.Context(), r.sub))
}

// messages returns one message for each ID, which is also its key and its body.
func (r *rig) messages(ids ...string) []transports.Message {
	msgs := make([]transports.Message, len(ids))
	for i, id := range ids {
		msgs[i] = transports.Message{Topic: r.topic.Name, ID: id, Key: id, Body: []byte(id), Time: time.Now(), Config: &r.sub.Config}
	}
	return msgs
}

func (r *rig) publish(ids ...string) {
	r.Helper()
	r.must(r.transport.Publish(r.Context(), r.messages(ids...)))
}

func numbered(prefix string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = prefix + strconv.Itoa(i)
	}
	return ids
}

// produce writes records as another client would.
func (r *rig) produce(records ...*kgo.Record) {
	r.Helper()
	for _, record := range records {
		record.Topic = r.topic.Name
	}
	r.must(r.peer.ProduceSync(r.Context(), records...).FirstErr())
}

// records reads a topic as another client would, until enough says so.
func (r *rig) records(topic string, enough func([]*kgo.Record) bool) []*kgo.Record {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), waitTimeout)
	defer cancel()
	reader := r.client(kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))
	defer reader.Close()
	var all []*kgo.Record
	for len(all) == 0 || !enough(all) {
		all = append(all, reader.PollFetches(ctx).Records()...)
		r.must(ctx.Err())
	}
	return all
}

func atLeast(n int) func([]*kgo.Record) bool {
	return func(all []*kgo.Record) bool { return len(all) >= n }
}

func values(records []*kgo.Record) (all []string) {
	for _, record := range records {
		all = append(all, string(record.Value))
	}
	return all
}

func (r *rig) createTopic(name string, partitions int32, settings ...string) {
	r.Helper()
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	res, err := (&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: 30_000}).RequestWith(r.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Topics[0].ErrorCode))
	r.awaitTopic(name, true)
}

func (r *rig) deleteTopic(name string) {
	r.Helper()
	res, err := (&kmsg.DeleteTopicsRequest{TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}, TimeoutMillis: 30_000}).
		RequestWith(r.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Topics[0].ErrorCode))
}

func (r *rig) describe(name string) kmsg.MetadataResponseTopic {
	r.Helper()
	res, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).RequestWith(r.Context(), r.peer)
	r.must(err)
	return res.Topics[0]
}

func (r *rig) awaitTopic(name string, exists bool) {
	r.Helper()
	r.await(fmt.Sprintf("topic %s to exist: %v", name, exists), func() bool { return (r.describe(name).ErrorCode == 0) == exists })
}

func (r *rig) setting(topic, name string) string {
	r.Helper()
	res, err := (&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{name}},
	}}).RequestWith(r.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Resources[0].ErrorCode))
	return *res.Resources[0].Configs[0].Value
}

func (r *rig) configure(topic string, settings ...string) {
	r.Helper()
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	res, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}).RequestWith(r.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Resources[0].ErrorCode))
	for _, c := range resource.Configs {
		r.await(c.Name+" to change", func() bool { return r.setting(topic, c.Name) == *c.Value })
	}
}

// commit sets the group's offset in partition 0, as an operator's tool would.
func (r *rig) commit(offset int64, metadata string) {
	r.Helper()
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Topics = r.sub.Group(), []kmsg.OffsetCommitRequestTopic{{
		Topic: r.topic.Name, TopicID: r.describe(r.topic.Name).TopicID,
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1, Metadata: &metadata}},
	}}
	res, err := req.RequestWith(r.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Topics[0].Partitions[0].ErrorCode))
}

// committed returns the group's offset in partition 0, and its metadata.
func (r *rig) committed() (int64, string) {
	r.Helper()
	res, err := (&kmsg.OffsetFetchRequest{Group: r.sub.Group()}).RequestWith(r.Context(), r.peer)
	r.must(err)
	for _, topic := range res.Topics {
		for _, p := range topic.Partitions {
			if topic.Topic == r.topic.Name && p.Partition == 0 {
				return p.Offset, *p.Metadata
			}
		}
	}
	return -1, ""
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	testenv.Eventually(r.T, what, func() error {
		if !done() {
			return errors.New("not yet")
		}
		return nil
	})
}

func (r *rig) waiting() (total int64) {
	r.Helper()
	lag, err := r.transport.Lag(r.Context(), r.sub)
	r.must(err)
	for _, p := range lag.Partitions {
		total += p.Waiting
	}
	return total
}

func (r *rig) awaitWaiting(n int64) {
	r.Helper()
	r.await(fmt.Sprintf("a lag of %d", n), func() bool { return r.waiting() == n })
}

type message = handler.Message[[]byte]

// member is a running bus with one subscription.
type member struct {
	*bus.Bus
	rig *rig

	mu      sync.Mutex
	handled []message
}

// joining says how a member differs from a plain one of "sub".
type joining struct {
	name, url string
	transport *kafka.Options
	opts      bus.SubscribeOptions
	handle    handler.Raw
}

func (r *rig) join(j joining) *member {
	r.Helper()
	if j.name == "" {
		j.name = r.sub.Name
	}
	if j.url == "" {
		j.url = r.url
	}
	b, err := bus.New(r.open(j.url, j.transport), &bus.Options{Logger: r.logger()})
	r.must(err)
	m := &member{Bus: b, rig: r}
	r.must(r.topic.Subscribe(r.Context(), b, j.name, func(ctx context.Context, msg message) error {
		if j.handle != nil {
			if err := j.handle(ctx, msg); err != nil {
				return err
			}
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.handled = append(m.handled, msg)
		return nil
	}, &j.opts))
	var running sync.WaitGroup
	running.Go(func() { _ = b.Run(r.Context()) })
	r.Cleanup(func() {
		_ = b.Close()
		running.Wait()
	})
	return m
}

// stuckOn makes a member that retries the given IDs for ever, slowly.
func stuckOn(ids ...string) joining {
	return joining{
		opts: bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: bus.Forever, Delay: time.Hour}},
		handle: func(_ context.Context, m message) error {
			if slices.Contains(ids, m.ID) {
				return errors.New("stuck")
			}
			return nil
		},
	}
}

func (m *member) messages() []message {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.handled)
}

func (m *member) bodies() (all []string) {
	for _, msg := range m.messages() {
		all = append(all, string(msg.Data))
	}
	slices.Sort(all)
	return all
}

// expect waits until the member has handled exactly these bodies, in any order.
func (m *member) expect(want ...string) {
	m.rig.Helper()
	testenv.Eventually(m.rig.T, "messages", func() error {
		if got := m.bodies(); len(got) < len(want) {
			return fmt.Errorf("handled %d of %d: %.200q", len(got), len(want), got)
		}
		return nil
	})
	if got := m.bodies(); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		m.rig.Fatalf("handled %q, want %q", got, want)
	}
}

func (m *member) stop() {
	m.rig.Helper()
	m.rig.must(m.Close())
}

func (m *member) stats() bus.Stats { return m.Stats()[0] }

func (m *member) awaitOwning(partitions int) {
	m.rig.Helper()
	m.rig.await(fmt.Sprintf("a member to own %d partitions", partitions), func() bool { return len(m.stats().Partitions) == partitions })
}

// awaitHealth waits for a fault that mentions text, or with "" for none.
func (m *member) awaitHealth(text string) {
	m.rig.Helper()
	testenv.Eventually(m.rig.T, fmt.Sprintf("health to say %q", text), func() error {
		err := m.Health(m.rig.Context())
		if text == "" {
			return err
		}
		if !strings.Contains(fmt.Sprint(err), text) {
			return fmt.Errorf("it says %q", fmt.Sprint(err))
		}
		return nil
	})
}

func (r *rig) wantFates(err error, want ...transports.Fate) {
	r.Helper()
	var got []transports.Fate
	for _, result := range transports.Results(len(want), err) {
		got = append(got, result.Fate)
	}
	if !slices.Equal(got, want) {
		r.Fatalf("the fates are %v, want %v: %v", got, want, err)
	}
}

func (r *rig) wantError(err, want error, mentions ...string) {
	r.Helper()
	if err == nil || want != nil && !errors.Is(err, want) {
		r.Fatalf("got %v, want an error that is %v", err, want)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			r.Errorf("the error does not mention %q: %v", text, err)
		}
	}
}
