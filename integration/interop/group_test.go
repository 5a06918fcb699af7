package interop_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

// mixedGroup is a consumer group that passes between Lanebus and another client.
type mixedGroup struct {
	*testing.T
	url, name string
	topic     bus.Topic[[]byte]
	publisher *bus.Bus
	runs      *runs
	sent      int

	gate    sync.RWMutex // locked to keep our handlers running
	waiting atomic.Int32
}

func newMixedGroup(t *testing.T) *mixedGroup {
	t.Parallel()
	g := &mixedGroup{T: t, url: testenv.Kafka(t), name: testenv.Name(t), runs: watchRuns(t), topic: bus.Topic[[]byte]{Name: testenv.Name(t), Key: keyOf}}
	g.publisher = open(t, g.url)
	g.send()
	return g
}

func (g *mixedGroup) hosts() []string { return strings.Split(servers.KafkaHosts(g.url), ",") }

// send gives every partition something.
func (g *mixedGroup) send() {
	batch := bodies(fmt.Sprint(g.sent, "-"), 40, 1)
	must(g.T, g.topic.Publish(g.Context(), g.publisher, batch...))
	g.sent += len(batch)
}

func (g *mixedGroup) awaitWork(members ...string) {
	g.Helper()
	for _, member := range members {
		before := g.runs.by(member)
		await(g.T, member+" to work", func() bool { g.send(); return g.runs.by(member) > before })
	}
}

func (g *mixedGroup) awaitMembers(n int) {
	g.Helper()
	await(g.T, fmt.Sprint(n, " members"), func() bool {
		lag, err := admin.LagOf(g.Context(), g.publisher, admin.Subscription{Topic: g.topic.Name, Name: "ours", GroupID: g.name})
		return err == nil && lag.Members == n
	})
}

func (g *mixedGroup) ours(member string) (b *bus.Bus, stop func()) { return g.oursAt(g.url, member) }

func (g *mixedGroup) oursAt(url, member string) (b *bus.Bus, stop func()) {
	b = open(g.T, url)
	opts := takeOver(true, g.name)
	opts.ListenerCount = 40
	must(g.T, g.topic.Subscribe(g.Context(), b, "ours", func(_ context.Context, m handler.Message[[]byte]) error {
		defer g.runs.begin(member, m.Key, string(m.Data))()
		g.waiting.Add(1)
		defer g.waiting.Add(-1)
		g.gate.RLock()
		defer g.gate.RUnlock()
		return nil
	}, opts))
	return b, run(g.T, b)
}

// holdEveryKey keeps a handler of ours running for each key.
func (g *mixedGroup) holdEveryKey() (release func()) {
	g.runs.await(g.T, g.sent)
	g.gate.Lock()
	release = sync.OnceFunc(g.gate.Unlock)
	g.T.Cleanup(release)
	g.send()
	await(g.T, "every key to run", func() bool { return g.waiting.Load() == 40 })
	return release
}

func (g *mixedGroup) theirs(body []byte) { g.runs.begin("theirs", keyOf(body), string(body))() }

func (g *mixedGroup) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (g *mixedGroup) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (g *mixedGroup) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		g.theirs(record.Value)
		session.MarkMessage(record, "")
	}
	return nil
}

func (g *mixedGroup) background(work, end func()) (stop func()) {
	var working sync.WaitGroup
	working.Go(work)
	stop = sync.OnceFunc(func() { end(); working.Wait() })
	g.T.Cleanup(stop)
	return stop
}

func (g *mixedGroup) sarama(strategies ...sarama.BalanceStrategy) (stop func()) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if strategies != nil {
		config.Consumer.Group.Rebalance.GroupStrategies = strategies
	}
	group, err := sarama.NewConsumerGroup(g.hosts(), g.name, config)
	must(g.T, err)
	return g.background(func() {
		for {
			switch err := group.Consume(context.Background(), []string{g.topic.Name}, g); {
			case errors.Is(err, sarama.ErrInconsistentGroupProtocol):
				g.Error(err)
				return
			case errors.Is(err, sarama.ErrClosedConsumerGroup):
				return
			}
		}
	}, func() { _ = group.Close() })
}

func (g *mixedGroup) franz() (stop func()) {
	client, err := kgo.NewClient(kgo.SeedBrokers(g.hosts()...), kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.topic.Name), kgo.DisableClientMetrics())
	must(g.T, err)
	return g.background(func() {
		for {
			fetches := client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachRecord(func(record *kgo.Record) { g.theirs(record.Value) })
		}
	}, client.Close)
}

func (g *mixedGroup) java(args ...string) (stop func()) {
	servers.NeedKafkaTools(g.T)
	command := servers.KafkaTool(context.Background(), "org.apache.kafka.tools.consumer.ConsoleConsumer",
		append(args, "--bootstrap-server", servers.KafkaHosts(g.url), "--topic", g.topic.Name, "--group", g.name, "--from-beginning")...)
	output, err := command.StdoutPipe()
	must(g.T, err)
	must(g.T, command.Start())
	return g.background(func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), "k") {
				g.theirs(lines.Bytes())
			}
		}
		_ = command.Wait() // it ends by the signal
	}, func() { _ = command.Process.Signal(syscall.SIGTERM) })
}

// The steps are those of docs/watermill.md: a rolling deploy, then its rollback.
func TestGroupPassesFromAnotherClientToUsAndBack(t *testing.T) {
	t.Parallel()
	for name, join := range map[string]func(*mixedGroup) func(){
		"sarama":             func(g *mixedGroup) func() { return g.sarama() },
		"sarama round robin": func(g *mixedGroup) func() { return g.sarama(sarama.NewBalanceStrategyRoundRobin()) },
		"sarama sticky":      func(g *mixedGroup) func() { return g.sarama(sarama.NewBalanceStrategySticky()) },
		"java":               func(g *mixedGroup) func() { return g.java() },
		"java KIP-848":       func(g *mixedGroup) func() { return g.java("--command-property", "group.protocol=consumer") },
		"franz-go":           (*mixedGroup).franz,
	} {
		t.Run(name, func(t *testing.T) {
			g := newMixedGroup(t)
			stopTheirs := join(g)
			g.awaitWork("theirs")
			first, stopFirst := g.ours("first")
			second, stopSecond := g.ours("second")
			g.awaitWork("first", "second", "theirs")
			stopTheirs()
			await(t, "an even split", func() bool { return owned(first) == 4 && owned(second) == 4 })
			_, stopThird := g.ours("third") // one more rebalance, among members of ours alone
			g.awaitWork("third")
			stopThird()
			await(t, "an even split", func() bool { return owned(first) == 4 && owned(second) == 4 })

			release := g.holdEveryKey()
			join(g)
			g.awaitMembers(3)
			time.Sleep(2 * time.Second) // time for a wrong assignment to show
			release()
			g.awaitWork("theirs", "first", "second")
			stopFirst()
			g.awaitWork("theirs", "second")
			stopSecond()
			g.awaitWork("theirs")
			g.runs.await(t, g.sent)
		})
	}
}

func TestMemberDrainsBeforeAnotherClientCanSucceedADeadLeader(t *testing.T) {
	g := newMixedGroup(t)
	link := proxy.New(t, g.url)
	leader, _ := g.oursAt(link.URL, "leader")
	g.awaitWork("leader")
	follower, _ := g.ours("follower")
	await(t, "an even split", func() bool { return owned(leader) == 4 && owned(follower) == 4 })
	g.runs.await(t, g.sent)

	link.Refuse()
	g.sarama()
	await(t, "the follower to let go", func() bool { return owned(follower) == 0 })
	if g.runs.by("theirs") > 0 || owned(leader) == 0 {
		t.Error("it let go only once the leader's session had ended")
	}
	g.awaitWork("theirs", "follower")
	link.Heal()
	g.runs.await(t, g.sent)
}

func TestRedriveWaitsUnderAnotherClientsLeadAndRunsUnderOurs(t *testing.T) {
	g := newMixedGroup(t)
	stopTheirs := g.sarama()
	g.awaitWork("theirs")
	b, _ := g.ours("ours")
	g.awaitWork("ours")
	redrive := func(body string) {
		sub := transports.Subscription{Topic: g.topic.Name, Name: "ours", GroupID: g.name}
		must(t, b.Transport().DeadLetter(t.Context(), sub, transports.Message{Key: keyOf([]byte(body)), Body: []byte(body)}))
		_, err := admin.Redrive(t.Context(), b, admin.Subscription{Topic: sub.Topic, Name: sub.Name, GroupID: sub.GroupID}, nil)
		must(t, err)
		g.sent++
	}
	g.runs.await(t, g.sent)
	redrive("k1 first")
	time.Sleep(2 * time.Second) // time for it to run, if it would
	g.awaitWork("ours", "theirs")
	if g.runs.saw("k1 first") {
		t.Error("it ran while another client had partitions")
	}
	stopTheirs()
	g.runs.await(t, g.sent)

	g.sarama()
	g.awaitWork("theirs")
	redrive("k1 second")
	g.runs.await(t, g.sent)
	g.awaitWork("theirs", "ours")
}
