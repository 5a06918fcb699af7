package rabbitmq_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

func always(action transports.DeadLetterAction) func(transports.Message) (transports.DeadLetterAction, error) {
	return func(transports.Message) (transports.DeadLetterAction, error) { return action, nil }
}

func list(t testing.TB, transport *rabbitmq.Transport, sub transports.Subscription) (letters []transports.Message) {
	t.Helper()
	err := transport.WalkDeadLetters(t.Context(), sub, func(m transports.Message) (transports.DeadLetterAction, error) {
		letters = append(letters, m)
		return transports.Keep, nil
	})
	if err != nil {
		t.Error(err)
	}
	return letters
}

func awaitLetters(t testing.TB, transport *rabbitmq.Transport, sub transports.Subscription, n int) (letters []transports.Message) {
	t.Helper()
	testenv.Eventually(t, "dead letters", func() error {
		letters = list(t, transport, sub)
		return unless(len(letters) == n, "there are %d, want %d", len(letters), n)
	})
	return letters
}

func wantIDs(t testing.TB, got, want []transports.Message) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b transports.Message) bool { return a.ID == b.ID }) {
		t.Errorf("got %d letters from %+v, want %d from %+v, in order", len(got), got[:min(len(got), 1)], len(want), want[:min(len(want), 1)])
	}
}

// bury stores n dead letters in one batch.
func bury(t testing.TB, transport *rabbitmq.Transport, sub transports.Subscription, n int) []transports.Message {
	t.Helper()
	letters := numbered(sub.DeadLetters(), n)
	for i := range letters {
		letters[i].Headers = map[string]string{"own": "kept", transports.HeaderDeadError: "why"}
	}
	must(t, transport.Publish(t.Context(), letters))
	return letters
}

func TestListingNeitherLosesNorReordersNorWearsOutLetters(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport := connect(t, url, nil)
	sub := declared(t, transport, 1)
	letters := bury(t, transport, sub, 600)
	enough := errors.New("enough")
	for stopAt := range 12 { // two listings each, and the default delivery limit is 20
		err := transport.WalkDeadLetters(t.Context(), sub, func(m transports.Message) (transports.DeadLetterAction, error) {
			if m.ID == letters[stopAt*40].ID {
				return transports.Purge, enough
			}
			return transports.Keep, nil
		})
		wantError(t, err, enough)
		wantIDs(t, list(t, transport, sub), letters)
	}

	network := proxy.New(t, url)
	_ = connect(t, network.URL, nil).WalkDeadLetters(t.Context(), sub, func(transports.Message) (transports.DeadLetterAction, error) {
		network.Refuse() // as if the process were killed
		return transports.Redrive, nil
	})
	for range 3 { // it takes three that start at once to split the letters
		var listers sync.WaitGroup
		for range 6 {
			listers.Go(func() { wantIDs(t, list(t, transport, sub), letters) })
		}
		listers.Wait()
	}
}

func TestRedriveReachesOnlyItsSubscriptionInTheQueueOfItsKey(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport, ch := connect(t, url, nil), rawChannel(t, url)
	sub := declared(t, transport, 3)
	bystander := sub
	bystander.Name = "bystander"
	must(t, transport.Declare(t.Context(), bystander))
	letters := bury(t, transport, sub, 900)

	var kept, redriven []transports.Message
	visits := 0
	must(t, transport.WalkDeadLetters(t.Context(), sub, func(m transports.Message) (transports.DeadLetterAction, error) {
		action := transports.DeadLetterAction(visits % 3)
		if visits++; action == transports.Keep {
			kept = append(kept, m)
		} else if action == transports.Redrive {
			redriven = append(redriven, transports.Revive(sub, m))
		}
		return action, nil
	}))
	if visits != len(letters) {
		t.Fatalf("visited %d letters of %d", visits, len(letters))
	}
	wantIDs(t, list(t, transport, sub), kept)
	awaitWaiting(t, transport, bystander, 0)

	// The same messages, published to the topic, show where each key belongs.
	afterRedrive, err := transport.Lag(t.Context(), sub)
	must(t, err)
	must(t, transport.Publish(t.Context(), redriven))
	afterPublish, err := transport.Lag(t.Context(), bystander)
	if must(t, err); !reflect.DeepEqual(afterRedrive, afterPublish) {
		t.Errorf("the redrive filled the queues as %+v, and publishing as %+v", afterRedrive, afterPublish)
	}
	if got, want := rawGet(t, ch, queueOf(sub, "1")).Headers, rawGet(t, ch, queueOf(bystander, "1")).Headers; !reflect.DeepEqual(got, want) || got["own"] != "kept" {
		t.Errorf("the redriven message has headers %v, want %v", got, want)
	}
}

func TestQueuesThatShareASubscriptionsNameKeepTheirLettersApart(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport, ch := connect(t, url, nil), rawChannel(t, url)
	own := declared(t, transport, 1)
	onQueue, wrong := own, own
	onQueue.Queue, wrong.Queue = routedExchange(t, ch, nil), routedExchange(t, ch, nil)
	letters := numbered(own.DeadLetters(), 2)
	must(t, transport.DeadLetter(t.Context(), own, letters[0]))
	must(t, transport.DeadLetter(t.Context(), onQueue, letters[1]))

	must(t, transport.WalkDeadLetters(t.Context(), wrong, always(transports.Redrive)))
	wantIDs(t, list(t, transport, own), letters[:1])
	must(t, transport.WalkDeadLetters(t.Context(), own, always(transports.Purge)))
	wantIDs(t, list(t, transport, onQueue), letters[1:])
	must(t, transport.WalkDeadLetters(t.Context(), onQueue, always(transports.Redrive)))
	awaitWaiting(t, transport, onQueue, 1)
	awaitWaiting(t, transport, wrong, 0)
	awaitWaiting(t, transport, own, 0)
}

func TestLetterStaysWhenItsRedriveIsRefused(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport := connect(t, url, nil)
	sub := declared(t, transport, 1)
	letters := bury(t, transport, sub, 5)
	deleteQueue(t, url, queueOf(sub, "0"))
	wantError(t, transport.WalkDeadLetters(t.Context(), sub, always(transports.Redrive)), transports.ErrNotFound, "refused")
	wantIDs(t, list(t, transport, sub), letters)
}

func TestLagCountsWhatWaitsAndKnowsNoAge(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport := connect(t, url, nil)
	sub := newSubscription(t, 5)
	unordered := transports.Subscription{Topic: sub.Topic, Name: "unordered", Unordered: true}
	must(t, errors.Join(transport.Declare(t.Context(), sub), transport.Declare(t.Context(), unordered)))
	must(t, transport.Publish(t.Context(), slices.Repeat([]transports.Message{{Topic: sub.Topic, Time: time.Now()}}, 64)))

	for name, waiting := range map[string][]int64{"sub": {13, 13, 13, 13, 12}, "unordered": {64}} {
		want := transports.Lag{ExcludesHeld: true}
		for partition, n := range waiting {
			want.Partitions = append(want.Partitions, transports.PartitionLag{Partition: partition, Waiting: n})
		}
		got, err := connect(t, url, nil).Lag(t.Context(), transports.Subscription{Topic: sub.Topic, Name: name})
		if must(t, err); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestLookingCreatesNothing(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport, sub := connect(t, url, nil), newSubscription(t, 0)
	for range 2 {
		_, err := transport.Lag(t.Context(), sub)
		wantError(t, err, transports.ErrNotFound, sub.Topic)
		wantError(t, transport.WalkDeadLetters(t.Context(), sub, always(transports.Keep)), transports.ErrNotFound, sub.Topic)
		wantError(t, transport.Tail(t.Context(), sub.Topic, transports.Target{}, nil, nil), transports.ErrNotFound, sub.Topic)
	}
	if _, err := rawChannel(t, url).QueueDeclarePassive(sub.DeadLetters(), true, false, false, false, nil); err == nil {
		t.Error("the dead-letter queue exists")
	}
}

func TestHistoryIsRefusedPlainly(t *testing.T) {
	t.Parallel()
	transport, sub := connect(t, testenv.RabbitMQ(t), nil), newSubscription(t, 0)
	earliest, timed := sub, sub
	earliest.Start, timed.StartTime = transports.Earliest, time.Now()
	_, rewindErr := transport.Rewind(t.Context(), sub, transports.Target{Start: transports.Latest}, true)
	for _, err := range []error{
		rewindErr, transport.Declare(t.Context(), earliest), transport.Declare(t.Context(), timed),
		transport.Tail(t.Context(), sub.Topic, transports.Target{Start: transports.Earliest}, nil, nil),
	} {
		wantError(t, err, errors.ErrUnsupported, "keeps no history")
	}
}

func TestTailTakesNothingAndLeavesNothing(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport := connect(t, url, nil)
	sub := declared(t, transport, 1)
	msgs := numbered(sub.Topic, 300)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var seen []transports.Message
	must(t, transport.Tail(ctx, sub.Topic, transports.Target{}, func() { must(t, transport.Publish(ctx, msgs)) }, func(d transports.Delivery) error {
		if seen = append(seen, d.Message); len(seen) == len(msgs) {
			cancel()
		}
		return nil
	}))
	wantIDs(t, seen, msgs)
	awaitWaiting(t, transport, sub, len(msgs))

	// With the subscription gone, only a leftover tail could take a message.
	deleteQueue(t, url, queueOf(sub, "0"))
	wantError(t, transport.Publish(t.Context(), msgs[:1]), transports.ErrNoSubscribers)
	wantError(t, transport.Tail(t.Context(), sub.Topic, transports.Target{}, nil, nil), transports.ErrNoSubscribers, "nothing keeps")
}

func TestDeclareTopicServesAPublisherThatDeclaresNothing(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	admin, publisher := connect(t, url, nil), connect(t, url+"?declare=false", nil)
	msgs := numbered(testenv.Name(t), 1)
	wantError(t, publisher.Publish(t.Context(), msgs), transports.ErrNotFound)
	must(t, admin.DeclareTopic(t.Context(), msgs[0].Topic, transports.TopicConfig{}))
	wantError(t, publisher.Publish(t.Context(), msgs), transports.ErrNoSubscribers)

	taken := strings.ToUpper(msgs[0].Topic)
	must(t, rawChannel(t, url).ExchangeDeclare(taken, amqp.ExchangeTopic, true, false, false, false, nil))
	wantError(t, admin.DeclareTopic(t.Context(), taken, transports.TopicConfig{}), transports.ErrMismatch)
}
