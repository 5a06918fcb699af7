package kafka_test

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/transports"
)

func TestQuietPartitionIsCommittedOnAssignmentAndAgainLater(t *testing.T) {
	var commits atomic.Int64
	r := fakeBroker(t, func(string) *kerr.Error { commits.Add(1); return nil })
	r.publish("a")
	r.handleAll()
	commits.Store(0)
	r.join(joining{})
	const partitions = 2 // with that of the redrives
	r.await("two rounds of commits", func() bool { return commits.Load() >= 2*partitions })
}

func TestMemberRestoresOffsetsThatVanishWhileItIsCutOff(t *testing.T) {
	r := shared(t, 1)
	link := proxy.New(t, r.url)
	m := r.join(joining{url: link.URL + "?session_timeout=2s"})
	r.publish("a", "b")
	m.expect("a", "b")
	r.awaitWaiting(0)

	// It restores only a commit whose answer it has had, which its next commit shows.
	writer := r.client(kgo.TransactionalID(r.topic.Name))
	r.must(writer.BeginTransaction())
	r.must(writer.ProduceSync(t.Context(), &kgo.Record{Topic: r.topic.Name, Value: []byte("aborted")}).FirstErr())
	r.must(writer.EndTransaction(t.Context(), kgo.TryAbort))
	r.await("the next commit", func() bool { offset, _ := r.committed(); return offset > 2 })

	link.Refuse()
	r.await("the group to be deleted", func() bool {
		res, err := (&kmsg.DeleteGroupsRequest{Groups: []string{r.sub.Group()}}).RequestWith(t.Context(), r.peer)
		return err == nil && res.Groups[0].ErrorCode == 0
	})
	link.Heal()
	m.ends(r.topic.Name, 0, []string{"a", "b"})
}

func TestDeletedTopicReturnsWithNoPublisher(t *testing.T) {
	r := shared(t, 1)
	m := r.join(joining{})
	r.publish("a")
	m.expect("a")
	r.replace(r.topic.Name, func() {})
	r.await("the gap", func() bool { return m.stats().Gaps > 0 })
	r.write(r.topic.Name, "b")
	m.expect("a", "b")
	m.awaitHealth("")
}

// replace deletes a topic, calls then, and waits until there is another of its name.
func (r *rig) replace(topic string, then func()) {
	r.Helper()
	old := r.describe(topic).TopicID
	r.deleteTopic(topic)
	then()
	r.await("a new "+topic, func() bool { now := r.describe(topic); return now.ErrorCode == 0 && now.TopicID != old })
}

func TestDeletedRedriveTopicReturnsWithAGap(t *testing.T) {
	r := shared(t, 1)
	m := r.join(joining{})
	r.write(r.redriveTopic(), "a", "b")
	m.expect("a", "b")
	r.awaitWaiting(0)
	r.replace(r.redriveTopic(), func() {})
	r.write(r.redriveTopic(), "c", "d", "e")
	m.expect("a", "b", "c", "d", "e")
	m.awaitHealth("")
	if m.stats().Gaps == 0 {
		t.Error("no gap was reported")
	}
}

// The member finishes an old redrive before it knows of the new topic, whose
// records its commit must neither skip nor erase.
func TestRecreatedRedriveTopicLosesNothingToAnOldCommit(t *testing.T) {
	r := shared(t, 1)
	link, finish := proxy.New(t, r.url), make(chan struct{})
	m := r.join(patient(link.URL, joining{handle: holding(finish, "a")}))
	r.write(r.redriveTopic(), "a", "b")
	m.expect("b")
	link.Refuse()
	r.replace(r.redriveTopic(), func() { r.createTopic(r.redriveTopic(), 1) })
	r.write(r.redriveTopic(), "c", "d", "e")
	close(finish)
	link.Heal()
	r.await("the last redrive", func() bool { return slices.Contains(m.bodies(), "e") })
	r.awaitWaiting(0)
	m.expect("a", "b", "c", "d", "e")
}

func TestDeletedDeadLetterTopicReturnsAndIsLogged(t *testing.T) {
	r := shared(t, 1)
	m, log := r.joinLogged(stuckOn())
	m.awaitOwning(1)
	r.replace(r.sub.DeadLetters(), func() {})
	r.await("the report", func() bool { return log.count("dead-letter topic was deleted") == 1 })
	if got := r.setting(r.sub.DeadLetters(), "retention.ms"); got != "-1" {
		t.Errorf("the topic came back with a retention.ms of %s", got)
	}
	m.awaitHealth("")
}

func TestPartitionsAddedToTheRedriveTopicAreRead(t *testing.T) {
	r := shared(t, 1)
	m := r.join(joining{})
	m.awaitOwning(1)
	res, err := (&kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: r.redriveTopic(), Count: 2}}}).
		RequestWith(t.Context(), r.peer)
	r.must(err)
	r.must(kerr.ErrorForCode(res.Topics[0].ErrorCode))
	r.await("the partition", func() bool { return len(r.describe(r.redriveTopic()).Partitions) == 2 })
	r.must(r.peer.ProduceSync(t.Context(), &kgo.Record{Topic: r.redriveTopic(), Partition: 1, Value: []byte("a")}).FirstErr())
	m.expect("a")
}

func TestPurgeRemovesNothingFromADeadLetterTopicThatWasRecreatedUnderIt(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	r.bury("old")
	err := r.transport.WalkDeadLetters(t.Context(), r.sub, func(transports.Message) (transports.DeadLetterAction, error) {
		r.deleteTopic(r.sub.DeadLetters())
		r.awaitTopic(r.sub.DeadLetters(), false)
		r.bury("new", "newer")
		return transports.Purge, nil
	})
	r.wantListed("new", "newer")
	r.wantError(err, nil, "deleted and created again")
}
