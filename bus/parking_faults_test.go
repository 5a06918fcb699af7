package bus_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

// tagTransport lets a test deliver by hand. Like RabbitMQ's, it has a Rewind
// method although its positions are delivery tags.
type tagTransport struct {
	*memory.Transport
	members chan transports.Member
}

func (t tagTransport) Consume(ctx context.Context, _ transports.Subscription, m transports.Member) error {
	t.members <- m
	<-ctx.Done()
	return nil
}

func TestANewOwnerTellsCopiesFromEqualMessagesWhateverTheirDeliveryTags(t *testing.T) {
	for name, c := range map[string]struct {
		first, second []string // IDs
		redelivered   bool
		want          int
	}{
		"copies under new tags":     {[]string{"1", "2", "3"}, []string{"2", "3", "4"}, true, 4},
		"equal ones under old tags": {[]string{"", ""}, []string{"", ""}, false, 4},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				transport, lot := tagTransport{memory.New(nil), make(chan transports.Member, 1)}, newTestLot()
				b, err := bus.New(transport, &bus.Options{Logger: quiet})
				s.must(err)
				defer b.Close()
				opts := lot.with(bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 1}})
				s.must(steps.Subscribe(s.Context(), b, "sub", failOn("a1", errBoom), &opts))
				go b.Run(s.Context()) //nolint:errcheck // it fails only if closed first
				member := <-transport.members
				for owner, ids := range [][]string{c.first, c.second} {
					var deliveries []transports.Delivery
					for i, id := range ids {
						deliveries = append(deliveries, transports.Delivery{
							Message: transports.Message{ID: id, Key: "a", Body: []byte(`"a1"`)}, Position: int64(i + 1), Redelivered: c.redelivered && owner > 0,
						})
					}
					window := member.Own(0, 0)
					for window.Offer(deliveries) == 0 {
						<-window.Changed()
					}
					s.pass(time.Second)
					window.Lose()
				}
				s.wantParked(lot, fmt.Sprint("a/failing/", c.want, "/boom"))
			})
		})
	}
}

// failing makes one method fail while on is set, before or after it takes effect.
func (l *testLot) failing(method string, after bool) (on *atomic.Bool) {
	on, inner := new(atomic.Bool), l.hook
	l.hook = func(ctx context.Context, called string, isAfter bool) error {
		if on.Load() && called == method && isAfter == after {
			return errors.New("no answer")
		}
		return inner(ctx, called, isAfter)
	}
	return on
}

func TestALiveHandlerIsCancelledBeforeAnotherMemberCanLeaseItsKey(t *testing.T) {
	for name, method := range map[string]string{"renewals fail": "Sync", "the append's outcome is unknown": "Append"} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				var hung, running atomic.Bool
				lot := newTestLot()
				cut, noLeases := lot.failing(method, method == "Append"), lot.failing("Lease", false)
				cut.Store(true)
				noLeases.Store(true)
				s.handle(lot.with(bus.SubscribeOptions{Window: 16}), func(ctx context.Context, _ handler.Message[string]) error {
					if hung.Swap(true) {
						return nil
					}
					running.Store(true)
					defer running.Store(false)
					<-ctx.Done()
					return ctx.Err()
				})
				s.send(numbered("a", 1, 14))
				s.pass(5 * time.Second)
				if !running.Load() {
					s.Error("the handler was cancelled while the lease held")
				}
				s.pass(5 * time.Second)
				if running.Load() {
					s.Fatal("the handler runs on, and the lease may have run out")
				}
				cut.Store(false)
				noLeases.Store(false)
				s.pass(time.Minute)
				s.want("a1 " + numbered("a", 1, 14))
				s.wantParked(lot, "")
			})
		})
	}
}

func TestAKeyThatMayHaveBeenParkedDoesNotRunLive(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		lot, release := newTestLot(), make(chan struct{})
		unknown := lot.failing("Append", true)
		unknown.Store(true)
		s.send(numbered("a", 1, 14))
		opts := lot.with(bus.SubscribeOptions{Window: 16})
		s.must(steps.SubscribeBatch(s.Context(), s.bus, "sub", func(_ context.Context, batch []handler.Message[string]) error {
			<-release
			for _, m := range batch {
				s.note(m.Data)
			}
			return nil
		}, bus.Batch{Size: 14}, &opts))
		s.pass(time.Second)
		s.wantParked(lot, "a/busy/14/")
		close(release)
		s.pass(time.Millisecond)
		s.want(numbered("a", 1, 14))
		unknown.Store(false)
		s.send("a15")
		s.pass(time.Minute)
		s.want(numbered("a", 1, 15))
	})
}

func TestHealthSaysWhenTheStoreCanBeReadButNotDrained(t *testing.T) {
	for _, method := range []string{"Lease", "Sync"} {
		t.Run(method, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				lot := newTestLot()
				readOnly := lot.failing(method, false)
				readOnly.Store(true)
				s.handle(lot.with(bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 1}}), failOn("a1", errBoom))
				s.send("a1")
				s.pass(time.Minute)
				s.wantHealth("parked keys cannot be drained: no answer")
				s.wantReady(true)
				if n := s.logged("cannot be drained"); n != 1 {
					s.Errorf("it was logged %d times", n)
				}
				readOnly.Store(false)
				s.pass(5 * time.Second)
				s.wantHealth("")
			})
		})
	}
}

func TestAtALimitAKeyThatHasDrainedIsLiveAgain(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		var mended atomic.Bool
		lot := newTestLot()
		opts := bus.SubscribeOptions{ParkingLimits: bus.ParkingLimits{Messages: 10}, Retry: bus.Retry{MaxAttempts: 1}}
		s.handle(lot.with(opts), func(_ context.Context, m handler.Message[string]) error {
			if m.Key == "a" || !mended.Load() {
				return errBoom
			}
			return nil
		})
		s.send("a1 b1")
		s.pass(time.Second / 2)
		mended.Store(true)
		s.pass(10 * time.Second)
		s.send(numbered("a", 2, 10))
		s.pass(5 * time.Second)
		s.wantParked(lot, "a/failing/10/boom")
		s.send("b2")
		s.pass(5 * time.Second)
		if got := s.stats().Handled; got != 2 {
			s.Errorf("%d were handled, want b1 and b2: %s", got, strings.Join(s.events, " "))
		}
	})
}

func TestOneLongBacklogDoesNotOvershootTheLimitOnMessages(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		lot := newTestLot()
		opts := bus.SubscribeOptions{ParkingLimits: bus.ParkingLimits{Messages: 100}, Retry: bus.Retry{MaxAttempts: 1}}
		s.send(numbered("a", 1, 500))
		s.handle(lot.with(opts), failOn("a1", errBoom))
		s.pass(time.Minute)
		s.wantParked(lot, "a/failing/100/boom")
		s.wantHealth("100 messages are parked, the limit is 100")
	})
}

func TestOneRetryAmongEvenlySpreadKeysParksNothing(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		lot := newTestLot()
		s.must(ledger.Publish(s.Context(), s.bus, load(60_000, func(i int) string { return fmt.Sprint("k", i%100) })...))
		s.must(ledger.Subscribe(s.Context(), s.bus, "sub", func(_ context.Context, m handler.Message[string]) error {
			if time.Sleep(50 * time.Millisecond); m.Data == "k7 20" && m.Attempt == 1 {
				return errBoom
			}
			return nil
		}, new(lot.with(bus.SubscribeOptions{Window: 1024, ListenerCount: 256}))))
		s.pass(5 * time.Second)
		if got := s.stats(); got.Retried != 1 || got.Parking.Moved > 0 {
			s.Errorf("%d retries parked %d messages", got.Retried, got.Parking.Moved)
		}
	})
}
