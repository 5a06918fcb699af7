package rabbitmq_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

func awaitHealth(t *testing.T, m member, complaint string) {
	t.Helper()
	testenv.Eventually(t, "health to be "+cmp.Or(complaint, "good"), func() error {
		err := m.Health(t.Context())
		if complaint == "" {
			return err
		}
		return unless(err != nil && strings.Contains(err.Error(), complaint), "it is %v", err)
	})
}

func TestConsumingResumesAfterAQueueIsDeletedAndTheLinkIsCut(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	publisher, network := connect(t, url, nil), proxy.New(t, url)
	sub := declared(t, publisher, 2)
	audit := newAudit(t)
	m, got := collect(t, connect(t, network.URL, nil), sub.Topic, audit.options())
	deliver := func() {
		must(t, audit.publish(publisher, numbered(sub.Topic, 200)))
		for range 200 {
			next(t, got)
		}
	}
	deliver()

	network.Delay(100 * time.Millisecond) // so that the recovery is still under way at the cut
	deleteQueue(t, url, queueOf(sub, "1"))
	awaitHealth(t, m, "cancelled the consumer")
	network.Refuse()
	awaitHealth(t, m, "cannot reach the broker")
	network.Heal()
	awaitHealth(t, m, "")

	deliver()
	awaitSpread(t, 2, m)
	audit.verify(checker.Rules{})
}

func TestStandbyMemberAlsoRecoversFromADeletedQueue(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	observer := connect(t, url, nil)
	sub := declared(t, observer, 1)
	awaitMembers := func(want int) {
		testenv.Eventually(t, "members", func() error {
			lag, err := observer.Lag(t.Context(), sub)
			return errors.Join(err, unless(lag.Members == want, "there are %d, want %d", lag.Members, want))
		})
	}
	active, _ := collect(t, connect(t, url, nil), sub.Topic, nil)
	awaitMembers(1)
	_, got := collect(t, connect(t, url, nil), sub.Topic, nil)
	awaitMembers(2)
	deleteQueue(t, url, queueOf(sub, "0"))
	active.stop()
	testenv.Eventually(t, "the queue to be recreated", func() error { return observer.Publish(t.Context(), numbered(sub.Topic, 1)) })
	next(t, got)
}

func TestDeletedMemberSlotDoesNotStopConsuming(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 2)
	m := tr.join(t, url)
	stop := tr.flow(t, url)
	awaitSpread(t, 2, m)
	first, second := queueOf(tr.subscription(), "seat.0"), queueOf(tr.subscription(), "seat.1")
	deleteQueue(t, url, first)
	// The broker drops the connection of a member that enters a slot while it is being deleted.
	ch := rawChannel(t, url)
	testenv.Eventually(t, "the member to move", func() error {
		q, err := ch.QueueDeclarePassive(second, true, false, false, false, nil)
		must(t, err)
		return unless(q.Consumers > 0, "%s is free", second)
	})
	tr.advance(t, 500)
	deleteQueue(t, url, second)
	tr.advance(t, 500)
	stop()
	tr.verify(t, checker.Rules{Clean: true})
}

func refuseAll(context.Context, handler.Message[[]byte]) error {
	return handler.Permanent(errors.New(strings.Repeat("no ", 400_000)))
}

func TestDeletedDeadLetterQueueIsRecreated(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport := connect(t, url, nil)
	sub := declared(t, transport, 1)
	join(t, transport, bus.Topic[[]byte]{Name: sub.Topic}, refuseAll, nil)

	// With a subscriber on the dead letters, the broker returns nothing.
	_, watched := collect(t, connect(t, url, nil), sub.DeadLetters(), &bus.SubscribeOptions{Unordered: true})
	deleteQueue(t, url, sub.DeadLetters())
	if letters := list(t, transport, sub); len(letters) != 0 {
		t.Fatalf("a deleted queue lists %d letters", len(letters))
	}
	body := bytes.Repeat([]byte{0xff}, transports.MaxBodyBytes)
	must(t, transport.Publish(t.Context(), []transports.Message{{Topic: sub.Topic, ID: "large", Body: body}}))
	next(t, watched)
	letter := awaitLetters(t, transport, sub, 1)[0]
	if cause := letter.Headers[transports.HeaderDeadError]; !bytes.Equal(letter.Body, body) || !strings.HasPrefix(cause, "no no") || len(cause) > 4096 {
		t.Errorf("the letter has %d bytes of body and %d of error", len(letter.Body), len(cause))
	}
}

func TestMessageIsKeptUntilItsDeadLetterIsConfirmed(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	admin := connect(t, url, nil)
	sub := declared(t, admin, 1)
	topic := bus.Topic[[]byte]{Name: sub.Topic}
	audit := newAudit(t)
	m := join(t, connect(t, url+"?declare=false", nil), topic, refuseAll, audit.options())
	deleteQueue(t, url, sub.DeadLetters())
	must(t, audit.publish(admin, numbered(sub.Topic, 1)))
	awaitHealth(t, m, sub.DeadLetters())
	m.stop()
	awaitWaiting(t, admin, sub, 1)

	join(t, connect(t, url, nil), topic, refuseAll, audit.options())
	audit.DeadLettered(audit.Find(string(awaitLetters(t, admin, sub, 1)[0].Body)))
	audit.verify(checker.Rules{Clean: true})
}
