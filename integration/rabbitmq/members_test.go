package rabbitmq_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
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

func TestSpreadIsEvenAfterEveryJoinAndLeave(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 4)
	members := []member{tr.join(t, url)}
	stop := tr.flow(t, url)
	random := rand.New(rand.NewPCG(1, 2))
	for _, joins := range "+++++--+-+----" { // up to six members for four queues
		if joins == '+' {
			members = append(members, tr.join(t, url))
		} else {
			i := random.IntN(len(members))
			members[i].stop()
			members = slices.Delete(members, i, i+1)
		}
		awaitSpread(t, 4, members...)
	}
	stop()
	tr.verify(t, checker.Rules{Clean: true})
}

func TestSpreadIsEvenAfterAMemberVanishes(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 8)
	network := proxy.New(t, url)
	first := tr.join(t, network.URL)
	stop := tr.flow(t, url)
	awaitSpread(t, 8, first)
	second, third := tr.join(t, url), tr.join(t, url)
	awaitSpread(t, 8, first, second, third)
	network.Refuse()
	awaitSpread(t, 8, second, third)
	stop()
	tr.verify(t, checker.Rules{})
}

func TestBurstOfAcknowledgementsBeforeAStopIsKept(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	observer := connect(t, url, nil)
	sub := declared(t, observer, 1)
	must(t, observer.Publish(t.Context(), numbered(sub.Topic, 200)))

	// One stuck key forces single acknowledgements, and the others finish at the stop.
	running, release := make(chan struct{}, 200), make(chan struct{})
	m := join(t, connect(t, url, nil), bus.Topic[[]byte]{Name: sub.Topic}, func(_ context.Context, m handler.Message[[]byte]) error {
		if running <- struct{}{}; m.ID == "0" {
			return handler.RetryAfter(time.Hour, errors.New("stuck"))
		}
		<-release
		return nil
	}, &bus.SubscribeOptions{ListenerCount: 200})
	for range 200 {
		next(t, running)
	}
	close(release)
	m.stop()
	awaitWaiting(t, observer, sub, 1)
}

func TestSubscriptionKeepsTheSettingsItWasCreatedWith(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	for name, padding := range map[string]int{"short names": 0, "names that fill the broker's reply": 175} {
		t.Run(name, func(t *testing.T) {
			sub := newSubscription(t, 3)
			sub.Topic += strings.Repeat("x", padding)
			must(t, connect(t, url, nil).Declare(t.Context(), sub))
			declare := func(params string, change func(*transports.Subscription)) error {
				changed := sub
				change(&changed)
				return connect(t, url+params, nil).Declare(t.Context(), changed)
			}
			for _, params := range []string{"?declare=true", "?declare=false"} {
				must(t, declare(params, func(s *transports.Subscription) { s.Config.Partitions = 0 }))
				must(t, declare(params, func(s *transports.Subscription) { s.Config.Partitions, s.Resuming = 5, true }))
				wantError(t, declare(params, func(s *transports.Subscription) { s.Config.Partitions = 5 }), transports.ErrMismatch, "is 5", "has 3")
				wantError(t, declare(params, func(s *transports.Subscription) { s.Unordered = true }), transports.ErrMismatch, "Unordered")
				wantError(t, declare(params+"&prefetch=7", func(*transports.Subscription) {}), transports.ErrMismatch, "is 7", "has 256")
			}
			wantError(t, declare("", func(s *transports.Subscription) { s.Config.Partitions = 65 }), errors.ErrUnsupported, "65", "64")
			if lag, err := connect(t, url, nil).Lag(t.Context(), sub); err != nil || len(lag.Partitions) != 3 {
				t.Errorf("got %+v (%v), want three partitions", lag, err)
			}
		})
	}
}

func TestPrefetchBoundsWhatAMemberHolds(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	creator := connect(t, url+"?prefetch=5", nil)
	sub := declared(t, creator, 2)
	must(t, creator.Publish(t.Context(), numbered(sub.Topic, 100)))
	join(t, connect(t, url, nil), bus.Topic[[]byte]{Name: sub.Topic}, func(context.Context, handler.Message[[]byte]) error {
		return handler.RetryAfter(time.Hour, errors.New("stuck"))
	}, nil)
	awaitWaiting(t, creator, sub, 90)
}

func TestWindowSmallerThanThePrefetchKeepsOrder(t *testing.T) {
	t.Parallel()
	transport := connect(t, testenv.RabbitMQ(t), nil)
	sub := declared(t, transport, 1)
	msgs := numbered(sub.Topic, 600)
	must(t, transport.Publish(t.Context(), msgs))
	_, got := collect(t, transport, sub.Topic, &bus.SubscribeOptions{Window: 1})
	for _, want := range msgs {
		if m := next(t, got); m.ID != want.ID {
			t.Fatalf("got message %s, want %s", m.ID, want.ID)
		}
	}
}
