package kafka_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
)

func TestWindowFullOfScatteredStuckKeysFitsTheCommit(t *testing.T) {
	r := shared(t, 1)
	ids := numbered("m", 20_460)
	var stuck []string
	for i := 0; i < len(ids); i += 20 {
		stuck = append(stuck, ids[i])
	}
	r.publish(ids...)
	j := stuckOn(stuck...)
	j.opts.Window = 100_000
	first := r.join(j)
	r.awaitWaiting(int64(len(stuck)))
	first.stop()

	second := r.join(joining{})
	r.awaitWaiting(0)
	second.expect(stuck...)
}

func TestMetadataIsIgnoredOnceSomebodyMovesTheOffset(t *testing.T) {
	r := shared(t, 1)
	r.publish("a", "b", "c", "d")
	first := r.join(stuckOn("c"))
	first.expect("a", "b", "d")
	first.stop()
	offset, metadata := r.committed()
	if offset != 2 || !strings.HasPrefix(metadata, "lanebus1:") {
		t.Fatalf("the commit is %d %q", offset, metadata)
	}
	r.commit(1, metadata)
	r.join(joining{}).expect("b", "c", "d")
}

func TestCommitsPassTransactionsAndAbortedRecordsAreNeverHandled(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	writer := r.client(kgo.TransactionalID(r.topic.Name))
	begin := func(value string) {
		r.must(writer.BeginTransaction())
		r.check.Enter(oneKey, value)
		r.must(writer.ProduceSync(t.Context(), &kgo.Record{Topic: r.topic.Name, Key: []byte(oneKey), Value: []byte(value)}).FirstErr())
	}
	transact := func(value string, end kgo.TransactionEndTry) {
		begin(value)
		r.must(writer.EndTransaction(t.Context(), end))
		if end == kgo.TryCommit {
			r.check.Sent(r.check.Find(value))
		}
	}
	transact("aborted", kgo.TryAbort)
	transact("committed", kgo.TryCommit)
	transact("aborted", kgo.TryAbort)
	transact("committed too", kgo.TryCommit)
	m := r.join(joining{handle: r.record})
	m.expect("committed", "committed too")

	begin("open, then aborted")
	r.send("behind it")
	r.awaitWaiting(2)
	r.must(writer.EndTransaction(t.Context(), kgo.TryAbort))
	r.await("the commit to pass the last marker", func() bool { offset, _ := r.committed(); return offset == 11 })
	m.expect("committed", "committed too", "behind it")
	m.stop()

	transact("aborted while nobody reads", kgo.TryAbort)
	r.awaitWaiting(0)
	r.judge(checker.Rules{Clean: true})
}

// fakeBroker rejects each commit for which reject gives an error.
func fakeBroker(t *testing.T, reject func(metadata string) *kerr.Error) *rig {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	cluster.ControlKey(int16(kmsg.OffsetCommit), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		req := request.(*kmsg.OffsetCommitRequest)
		res := req.ResponseKind().(*kmsg.OffsetCommitResponse)
		var code int16
		for _, topic := range req.Topics {
			answer := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic}
			for _, p := range topic.Partitions {
				if err := reject(*p.Metadata); err != nil {
					code = err.Code
					answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
				}
			}
			res.Topics = append(res.Topics, answer)
		}
		return res, nil, code != 0
	})
	return newRig(t, "kafka://"+cluster.ListenAddrs()[0], "orders", 1)
}

func TestRejectedCommitsShowInHealthAndResume(t *testing.T) {
	for _, rejection := range []*kerr.Error{kerr.GroupAuthorizationFailed, kerr.CoordinatorNotAvailable} {
		t.Run(rejection.Message, func(t *testing.T) {
			var current atomic.Pointer[kerr.Error]
			r := fakeBroker(t, func(string) *kerr.Error { return current.Load() })
			m := r.join(joining{handle: r.record})
			m.awaitOwning(1)
			current.Store(rejection)
			r.send("a", "b")
			m.awaitHealth("commits are failing")
			current.Store(nil)
			m.awaitHealth("")
			r.awaitWaiting(0)
			m.expect("a", "b")
			r.judge(checker.Rules{Clean: true})
		})
	}
}

func TestBrokerWithLittleRoomForMetadataStillGetsCommits(t *testing.T) {
	r := fakeBroker(t, func(metadata string) *kerr.Error {
		if len(metadata) > 10 {
			return kerr.OffsetMetadataTooLarge
		}
		return nil
	})
	r.publish("a", "b", "c")
	r.join(stuckOn("b"))
	r.await("the commit", func() bool { offset, _ := r.committed(); return offset == 1 })
}

func TestLongDrainOutlastsTheSessionTimeoutAndHoldsUpNoOtherPartition(t *testing.T) {
	r := shared(t, 2)
	running, finish := make(chan struct{}), make(chan struct{})
	url := r.url + "?session_timeout=6s"
	first := r.join(joining{url: url, handle: func(ctx context.Context, _ message) error {
		close(running)
		select {
		case <-finish:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}})
	r.produce(&kgo.Record{Partition: 0, Value: []byte("slow")})
	<-running
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(func() { _ = first.Close() })

	second := r.join(joining{url: url})
	r.produce(&kgo.Record{Partition: 1, Value: []byte("free")}, &kgo.Record{Partition: 0, Value: []byte("behind")})
	second.expect("free")
	// A silent member joins, and the group waits out its session: so that much time has passed.
	link := proxy.New(t, r.url)
	silent := r.join(joining{url: link.URL + "?session_timeout=6s"})
	r.await("a third member", func() bool {
		lag, _ := r.transport.Lag(t.Context(), r.sub)
		return lag.Members >= 2 && silent.Health(t.Context()) == nil
	})
	link.Refuse()
	silent.awaitHealth("not consuming")
	second.expect("free")

	close(finish)
	first.expect("slow")
	second.expect("free", "behind")
}

func TestMemberThatIsCutOffCancelsItsHandlers(t *testing.T) {
	r := shared(t, 1)
	link := proxy.New(t, r.url)
	running, cancelled := make(chan struct{}, 1), make(chan error, 1)
	cutOff := r.join(joining{url: link.URL + "?session_timeout=6s", handle: func(ctx context.Context, _ message) error {
		running <- struct{}{}
		<-ctx.Done()
		cancelled <- context.Cause(ctx)
		return nil
	}})
	r.publish("a")
	<-running
	link.BlackHole()
	r.wantError(<-cancelled, nil, "no longer owns")
	r.join(joining{}).expect("a")
	cutOff.stop()
}

// saramaMember stands in for a Watermill service, which uses sarama's defaults.
type saramaMember struct {
	mu     sync.Mutex
	owned  int
	values []string
}

func (s *saramaMember) Setup(session sarama.ConsumerGroupSession) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owned = 0
	for _, partitions := range session.Claims() {
		s.owned += len(partitions)
	}
	return nil
}

func (s *saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (s *saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		session.MarkMessage(record, "")
		s.mu.Lock()
		s.values = append(s.values, string(record.Value))
		s.mu.Unlock()
	}
	return nil
}

func (s *saramaMember) state() (owned int, values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owned, slices.Clone(s.values)
}

func TestGroupIsSharedWithAnotherClientDuringAMigration(t *testing.T) {
	r := shared(t, 4)
	ours := r.join(joining{})
	ours.awaitOwning(4)

	group, err := sarama.NewConsumerGroup(strings.Split(servers.KafkaHosts(r.url), ","), r.sub.Group(), nil)
	r.must(err)
	theirs := &saramaMember{}
	var consuming sync.WaitGroup
	consuming.Go(func() {
		for !errors.Is(group.Consume(context.WithoutCancel(t.Context()), []string{r.topic.Name}, theirs), sarama.ErrClosedConsumerGroup) {
			continue
		}
	})
	leave := sync.OnceFunc(func() {
		_ = group.Close()
		consuming.Wait()
	})
	defer leave()
	r.await("an even split", func() bool { owned, _ := theirs.state(); return owned == 2 && len(ours.stats().Partitions) == 2 })

	r.publish(numbered("shared", 40)...)
	r.awaitWaiting(0)
	leave()
	ours.awaitOwning(4)
	r.publish(numbered("alone", 40)...)
	r.awaitWaiting(0)
	_, handled := theirs.state()
	if len(handled) == 0 {
		t.Error("the other client got nothing")
	}
	ours.expect(slices.DeleteFunc(append(numbered("shared", 40), numbered("alone", 40)...), func(id string) bool { return slices.Contains(handled, id) })...)
}

func TestBlockedHandlersBoundWhatIsFetched(t *testing.T) {
	r := shared(t, 2)
	msgs := r.messages(numbered("m", 40)...)
	for i := range msgs {
		msgs[i].Body = make([]byte, 900_000)
	}
	r.must(r.transport.Publish(t.Context(), msgs))
	link := proxy.New(t, r.url)
	j := stuckOn(numbered("m", 40)...)
	j.url, j.opts.MaxBytes = link.URL, 1
	m := r.join(j)
	r.await("both windows to fill", func() bool { return m.stats().InFlight == 2 })

	// The member goes on talking to the broker, and has had ample time to fetch.
	sent := link.Sent()
	r.await("more requests", func() bool { return link.Sent() > sent+5000 })
	const bound = 2 * (900_000 + 2<<20)
	if got := link.Received(); got > bound*3/2 {
		t.Errorf("%d bytes were fetched, with a bound of %d and a batch cut short in each response", got, bound)
	}
}

func TestLittleIsReadAheadOfASlowConsumer(t *testing.T) {
	const partitions = 4
	r, ids := shared(t, partitions), numbered("m", 1000)
	for some := range slices.Chunk(ids, 25) {
		msgs := r.messages(some...)
		for i := range msgs {
			msgs[i].Body = make([]byte, 10_000)
		}
		r.must(r.transport.Publish(t.Context(), msgs))
	}
	link := proxy.New(t, r.url)
	j := stuckOn(ids...)
	j.url, j.opts.MaxBytes = link.URL, 1
	m := r.join(j)
	r.await("the windows to fill", func() bool { return m.stats().InFlight == partitions })

	sent := link.Sent()
	r.await("more requests", func() bool { return link.Sent() > sent+2000 })
	if got := link.Received(); got > partitions*(7<<20)/4 {
		t.Errorf("%d bytes were fetched, want about 1.25 MiB for each partition", got)
	}
}
