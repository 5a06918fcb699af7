package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

type decision = func(transports.Message) (transports.DeadLetterAction, error)

func all(action transports.DeadLetterAction) decision {
	return func(transports.Message) (transports.DeadLetterAction, error) { return action, nil }
}

func only(action transports.DeadLetterAction, ids ...string) decision {
	return func(m transports.Message) (transports.DeadLetterAction, error) {
		if slices.Contains(ids, m.ID) {
			return action, nil
		}
		return transports.Keep, nil
	}
}

func (r *rig) walk(decide decision) (seen []transports.Message) {
	r.Helper()
	r.must(r.transport.WalkDeadLetters(r.Context(), r.sub, func(m transports.Message) (transports.DeadLetterAction, error) {
		seen = append(seen, m)
		return decide(m)
	}))
	return seen
}

func (r *rig) wantListed(want ...string) {
	r.Helper()
	var got []string
	for _, m := range r.walk(all(transports.Keep)) {
		got = append(got, m.ID)
	}
	if !slices.Equal(got, want) {
		r.Fatalf("the dead letters are %q, want %q", got, want)
	}
}

func (r *rig) bury(ids ...string) {
	r.Helper()
	for _, m := range r.messages(ids...) {
		r.must(r.transport.DeadLetter(r.Context(), r.sub, m))
	}
}

func TestLagCountsOnlyWhatIsUnfinishedAndGivesItsAge(t *testing.T) {
	r := shared(t, 1)
	msgs := r.messages("a", "stuck", "b", "c")
	msgs[1].Time = time.Now().Add(-time.Hour)
	r.must(r.transport.Publish(t.Context(), msgs))
	m := r.join(stuckOn("stuck"))
	r.awaitWaiting(1)
	for _, members := range []int{1, 0} {
		lag, err := r.transport.Lag(t.Context(), r.sub)
		r.must(err)
		if len(lag.Partitions) != 1 || !lag.Partitions[0].Oldest.Equal(msgs[1].Time) || lag.Members != members {
			t.Errorf("the lag is %+v, want %d members and the stuck one's time", lag, members)
		}
		m.stop()
	}
}

func TestLookingCreatesNothing(t *testing.T) {
	r := shared(t, 1)
	ctx := t.Context()
	look := func() {
		_, err := r.transport.Lag(ctx, r.sub)
		r.wantError(err, transports.ErrNotFound)
		_, err = r.transport.Rewind(ctx, r.sub, transports.Target{Start: transports.Earliest}, false)
		r.wantError(err, transports.ErrNotFound)
		r.wantError(r.transport.WalkDeadLetters(ctx, r.sub, all(transports.Purge)), transports.ErrNotFound)
	}
	look()
	_, err := r.transport.Groups(ctx, r.topic.Name)
	r.wantError(err, transports.ErrNotFound)
	r.wantError(r.transport.Tail(ctx, r.topic.Name, transports.Target{}, nil, nil), transports.ErrNotFound)
	look()
	r.awaitTopic(r.topic.Name, false)

	r.publish("a")
	look()
	r.awaitTopic(r.sub.DeadLetters(), false)
	if groups, err := r.transport.Groups(ctx, r.topic.Name); err != nil || len(groups) > 0 {
		t.Errorf("the groups are %q (%v)", groups, err)
	}
	r.declare()
	if groups, err := r.transport.Groups(ctx, r.topic.Name); err != nil || !slices.Equal(groups, []string{r.sub.Group()}) {
		t.Errorf("the groups are %q (%v)", groups, err)
	}
}

func TestRewind(t *testing.T) {
	r := shared(t, 1)
	msgs := r.messages("a", "b", "c")
	msgs[0].Time = msgs[0].Time.Add(-time.Second)
	r.must(r.transport.Publish(t.Context(), msgs))
	m := r.join(stuckOn("a"))
	m.expect("b", "c")
	earliest := transports.Target{Start: transports.Earliest}
	_, err := r.transport.Rewind(t.Context(), r.sub, earliest, true)
	r.wantError(err, transports.ErrActive)
	m.stop()

	for _, step := range []struct {
		to      transports.Target
		dry     bool
		move    transports.Move
		waiting int64
	}{
		{earliest, true, transports.Move{}, 1},
		{earliest, false, transports.Move{}, 3}, // the same offset, but b and c come again
		{transports.Target{Start: transports.Latest}, false, transports.Move{To: 3}, 0},
		{transports.Target{Offsets: map[int]int64{0: 2}}, false, transports.Move{From: 3, To: 2}, 1},
		{transports.Target{Time: msgs[1].Time}, false, transports.Move{From: 2, To: 1}, 2},
	} {
		moves, err := r.transport.Rewind(t.Context(), r.sub, step.to, step.dry)
		r.must(err)
		if got := r.waiting(); !slices.Equal(moves, []transports.Move{step.move}) || got != step.waiting {
			t.Fatalf("%+v: moved %+v, leaving %d", step, moves, got)
		}
	}
	_, err = r.transport.Rewind(t.Context(), r.sub, transports.Target{Offsets: map[int]int64{0: 4}}, false)
	r.wantError(err, transports.ErrInvalid, "want 0 to 3")
	_, err = r.transport.Rewind(t.Context(), r.sub, transports.Target{Offsets: map[int]int64{1: 0}}, false)
	r.wantError(err, transports.ErrNotFound)
	r.join(joining{}).expect("b", "c")
}

func TestTailJoinsNoGroup(t *testing.T) {
	r := shared(t, 3)
	r.publish("before")
	tail := func(from transports.Target, ready func(), want ...string) {
		ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
		defer cancel()
		var got []string
		r.must(r.transport.Tail(ctx, r.topic.Name, from, ready, func(d transports.Delivery) error {
			if got = append(got, d.ID); len(got) == len(want) {
				cancel()
			}
			return nil
		}))
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("tailed %q, want %q", got, want)
		}
	}
	later := numbered("later", 10)
	tail(transports.Target{}, func() { r.publish(later...) }, later...)
	tail(transports.Target{Start: transports.Earliest}, func() {}, append([]string{"before"}, later...)...)

	full := errors.New("the disk is full")
	r.wantError(r.transport.Tail(t.Context(), r.topic.Name, transports.Target{Start: transports.Earliest}, func() {},
		func(transports.Delivery) error { return full }), full)
	if groups, err := r.transport.Groups(t.Context(), r.topic.Name); err != nil || len(groups) > 0 {
		t.Errorf("the groups are %q (%v)", groups, err)
	}
}

func TestRedriveReachesOnlyItsOwnSubscription(t *testing.T) {
	r := shared(t, 1)
	var mended atomic.Bool
	failing := joining{handle: func(context.Context, message) error {
		if !mended.Load() {
			return handler.Permanent(errors.New("broken"))
		}
		return nil
	}}
	first, other := r.join(failing), r.join(joining{name: "other"})
	msgs := r.messages("a")
	msgs[0].Headers = map[string]string{"tenant": "7"}
	r.must(r.transport.Publish(t.Context(), msgs))
	r.awaitWaiting(0)
	first.stop()

	r.walk(all(transports.Redrive))
	r.wantListed()
	if lag, err := r.transport.Lag(t.Context(), r.sub); err != nil || len(lag.Partitions) != 2 || lag.Partitions[1].Partition != -1 {
		t.Errorf("the lag is %+v (%v), want the redrive in a side channel", lag, err)
	}
	mended.Store(true)
	second := r.join(failing)
	second.expect("a")
	if got := second.messages()[0]; got.ID != "a" || got.Key != "a" || got.Topic != r.topic.Name || len(got.Headers) != 1 || got.Headers["tenant"] != "7" {
		t.Errorf("it came back as %+v", got.Meta)
	}
	r.publish("last")
	other.expect("a", "last")
	if got := values(r.records(r.topic.Name, atLeast(2))); !slices.Equal(got, []string{"a", "last"}) {
		t.Errorf("the topic holds %q", got)
	}
}

func TestRedriveWaitsForItsOwnGroupWhateverOthersOfThatNameDo(t *testing.T) {
	r := shared(t, 1)
	own, west := r.sub, r.sub
	west.GroupID = r.topic.Name + "-west"
	for _, r.sub = range []transports.Subscription{west, own} {
		r.declare()
		r.must(r.transport.DeadLetter(r.Context(), r.sub, r.messages(r.sub.Group())[0]))
	}
	// The name is a stored format: another would strand the redrives that wait.
	r.awaitTopic(fmt.Sprintf("sub.%s.%08x.redrive", r.topic.Name, crc32.ChecksumIEEE([]byte(west.GroupID))), true)
	for _, r.sub = range []transports.Subscription{west, own} {
		r.wantListed(r.sub.Group())
		r.walk(all(transports.Redrive))
		r.wantListed()
	}
	first := r.join(joining{})
	first.expect(own.Group())
	r.awaitWaiting(0)
	first.stop() // by now it has erased what it handled

	r.sub = west
	r.awaitWaiting(1)
	second := r.join(joining{opts: bus.SubscribeOptions{GroupID: west.GroupID}})
	second.expect(west.Group())
	if headers := second.messages()[0].Headers; len(headers) > 0 {
		t.Errorf("it came back with headers %q", headers)
	}
}

func TestLetterWithNoOwnerIsNotRedrivenToAMistypedGroup(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	r.must(r.peer.ProduceSync(t.Context(), &kgo.Record{Topic: r.sub.DeadLetters(), Value: []byte("a"),
		Headers: []kgo.RecordHeader{{Key: transports.HeaderID, Value: []byte("a")}}}).FirstErr())
	mistyped := r.sub
	mistyped.GroupID = "mistyped"
	r.wantError(r.transport.WalkDeadLetters(t.Context(), mistyped, all(transports.Redrive)), transports.ErrNotFound, "mistyped")
	r.wantListed("a")
}

func TestPurgeErasesALetterOnceTheOlderOnesHaveLeft(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	r.bury("a", "b", "c", "d")
	onBroker := func() []string { return values(r.records(r.sub.DeadLetters(), atLeast(1))) }

	r.walk(only(transports.Purge, "a", "c"))
	r.wantListed("b", "d")
	if log := onBroker(); log[0] != "b" {
		t.Errorf("the broker holds %q", log)
	}
	r.bury("e")
	r.walk(only(transports.Purge, "b"))
	r.wantListed("d", "e")
	if log := onBroker(); log[0] != "d" {
		t.Errorf("the broker holds %q", log)
	}

	// Whoever subscribes to the dead letters gets no marks.
	r.topic.Name = r.sub.DeadLetters()
	watcher := r.join(joining{name: "watcher"})
	r.bury("f")
	watcher.expect("d", "e", "f")
}

func TestInterruptedWalkCompletesWhatItDecided(t *testing.T) {
	r := shared(t, 1)
	r.declare()
	ids := numbered("m", 600)
	r.bury(ids...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.wantError(r.transport.WalkDeadLetters(ctx, r.sub, func(m transports.Message) (transports.DeadLetterAction, error) {
		if m.ID == ids[549] {
			cancel()
		}
		return transports.Redrive, nil
	}), context.Canceled)
	r.wantListed(ids[550:]...)
	r.join(joining{}).expect(ids[:550]...)
}

func TestLetterStaysListedIfItsCopyIsRefused(t *testing.T) {
	r := shared(t, 1)
	r.createTopic(r.redriveTopic(), 1, "max.message.bytes=10") // a later change is listed before it is enforced
	r.declare()
	r.bury("a")
	r.wantError(r.transport.WalkDeadLetters(t.Context(), r.sub, all(transports.Redrive)), nil, "redrive")
	r.wantListed("a")
}
