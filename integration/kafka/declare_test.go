package kafka_test

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

func TestTopicsAreCreatedAsDeclared(t *testing.T) {
	r := shared(t, 3)
	r.sub.Config.Retention, r.sub.Config.RetentionBytes, r.sub.Config.Compact = time.Hour, 1<<30, true
	r.declare()
	if n := len(r.describe(r.topic.Name).Partitions); n != 3 {
		t.Errorf("%d partitions, want 3", n)
	}
	for _, c := range []struct{ topic, setting, want string }{
		{r.topic.Name, "retention.ms", "3600000"},
		{r.topic.Name, "retention.bytes", "1073741824"},
		{r.topic.Name, "cleanup.policy", "compact,delete"},
		{r.sub.DeadLetters(), "retention.ms", "-1"},
		{r.sub.DeadLetters(), "cleanup.policy", "delete"},
		{r.sub.DeadLetters(), "max.message.bytes", "8388608"},
	} {
		if got := r.setting(c.topic, c.setting); got != c.want {
			t.Errorf("%s of %s is %s, want %s", c.setting, c.topic, got, c.want)
		}
	}
	r.declare()
}

func TestDeadLetterTopicTakesLargerRecordsThanItsSource(t *testing.T) {
	r := shared(t, 1)
	r.createTopic(r.topic.Name, 1, "max.message.bytes=10000000")
	r.declare()
	r.must(r.transport.DeadLetter(t.Context(), r.sub, transports.Message{Body: make([]byte, 10_000_000), Headers: map[string]string{"a": "b"}}))
}

func TestDeclarationThatDiffersIsReportedAndNotApplied(t *testing.T) {
	r := shared(t, 0)
	r.createTopic(r.topic.Name, 2, "retention.ms=3600000")
	for mention, config := range map[string]transports.TopicConfig{
		"Partitions is 3, but it has 2":          {Partitions: 3},
		"1m0s, but its retention.ms is 3600000":  {Retention: time.Minute},
		"KeepForever":                            {Retention: transports.KeepForever},
		"RetentionBytes is 5000":                 {RetentionBytes: 5000},
		"true, but its cleanup.policy is delete": {Compact: true},
	} {
		r.sub.Config = config
		r.wantError(r.transport.Declare(t.Context(), r.sub), transports.ErrMismatch, mention)
		r.wantError(r.transport.DeclareTopic(t.Context(), r.topic.Name, config), transports.ErrMismatch, mention)
		err := r.transport.Publish(t.Context(), r.messages("a"))
		r.wantError(err, transports.ErrMismatch, mention)
		if r.wantFates(err, transports.Refused); errors.Is(err, transports.ErrInvalid) {
			t.Errorf("an operator can mend a mismatch, but it is called invalid: %v", err)
		}
	}
	if got := r.setting(r.topic.Name, "retention.ms"); got != "3600000" || r.describe(r.sub.DeadLetters()).ErrorCode == 0 {
		t.Errorf("a refused declaration changed something; retention.ms is %s", got)
	}
	r.sub.Config, r.sub.Resuming = transports.TopicConfig{Partitions: 3}, true
	r.declare()
}

func TestRabbitMQSettingsAreUnsupported(t *testing.T) {
	r := shared(t, 1)
	queued := r.sub
	queued.Queue = "legacy"
	r.wantError(r.transport.Declare(t.Context(), queued), errors.ErrUnsupported)
	r.sub.Config.Exchange = "legacy"
	r.wantError(r.transport.Declare(t.Context(), r.sub), errors.ErrUnsupported)
	r.wantError(r.transport.Publish(t.Context(), r.messages("a")), errors.ErrUnsupported)
}

func TestSubscriptionStartsWhereAskedBeforeAnyMemberRuns(t *testing.T) {
	r := shared(t, 2)
	old := r.messages(numbered("old", 10)...)
	for i := range old {
		old[i].Time = time.Now().Add(-2 * time.Second)
	}
	r.must(r.transport.Publish(t.Context(), old))
	r.publish(numbered("new", 4)...)
	for _, c := range []struct {
		name    string
		start   transports.Start
		at      time.Time
		waiting int64
	}{
		{name: "unset", waiting: 14},
		{name: "earliest", start: transports.Earliest, waiting: 14},
		{name: "latest", start: transports.Latest},
		{name: "timed", at: old[9].Time.Add(time.Second), waiting: 4},
		{name: "future", at: time.Now().Add(time.Hour)},
	} {
		r.sub.Name, r.sub.Start, r.sub.StartTime = c.name, c.start, c.at
		r.declare()
		if got := r.waiting(); got != c.waiting {
			t.Errorf("%s: %d waiting, want %d", c.name, got, c.waiting)
		}
	}
}

func TestConcurrentDeclarationsSkipNothingPublishedAfterTheFirst(t *testing.T) {
	r := shared(t, 2)
	r.sub.Start = transports.Latest
	ids := numbered("m", 8)
	var racers errgroup.Group
	for _, id := range ids {
		transport := r.open(r.url, nil)
		racers.Go(func() error {
			if err := transport.Declare(t.Context(), r.sub); err != nil {
				return err
			}
			return transport.Publish(t.Context(), r.messages(id))
		})
	}
	r.must(racers.Wait())
	r.join(joining{opts: bus.SubscribeOptions{Start: bus.Latest}}).expect(ids...)
}

func TestDeclareNeverMovesAnotherClientsGroup(t *testing.T) {
	r := shared(t, 2)
	r.publish(numbered("m", 20)...)
	r.commit(3, "left by a Java consumer")
	r.sub.Start = transports.Latest
	r.declare()
	if offset, metadata := r.committed(); offset != 3 || metadata != "left by a Java consumer" {
		t.Errorf("the commit became %d %q", offset, metadata)
	}
	// The partition that it never committed is read from its start.
	if got := r.waiting(); got != 17 {
		t.Errorf("%d waiting, want 17", got)
	}
}

func TestLatestHoldsInAGroupThatIsBusyWithAnotherTopic(t *testing.T) {
	r := shared(t, 2)
	group := testenv.Name(t)
	first := r.join(joining{opts: bus.SubscribeOptions{GroupID: group}})
	first.awaitOwning(2)

	other := newRig(t, r.url, testenv.Name(t), 2)
	other.publish("before")
	other.sub.GroupID, other.sub.Start = group, transports.Latest
	other.declare()
	other.publish("after")
	other.join(joining{opts: bus.SubscribeOptions{GroupID: group, Start: bus.Latest}}).expect("after")

	ids := numbered("m", 10)
	r.publish(ids...)
	first.expect(ids...)
}
