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
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/transports"
)

// lotStore is a store whose one lot a test can replace.
type lotStore struct{ lot parking.Lot }

func (s lotStore) Lot(parking.Subscription) parking.Lot { return s.lot }
func (s lotStore) ParkingHandle() bus.ParkingHandle     { return bus.ParkingHandle(parking.NewHandle(s)) }

// hookedLot calls hook around each call that a member makes. An error before the
// call prevents it, and one after hides its result.
type hookedLot struct {
	parking.Lot
	hook func(ctx context.Context, method string, after bool) error
}

func hooked[T any](ctx context.Context, l *hookedLot, method string, f func() (T, error)) (value T, err error) {
	if err := l.hook(ctx, method, false); err != nil {
		return value, err
	}
	result, err := f()
	if err := l.hook(ctx, method, true); err != nil {
		return value, fmt.Errorf("%w: %w", parking.ErrUnknown, err)
	}
	return result, err
}

func (l *hookedLot) Own(ctx context.Context, o parking.Owner) (bool, error) {
	return hooked(ctx, l, "Own", func() (bool, error) { return l.Lot.Own(ctx, o) })
}

func (l *hookedLot) Disown(ctx context.Context, o parking.Owner) error {
	_, err := hooked(ctx, l, "Disown", func() (bool, error) { return false, l.Lot.Disown(ctx, o) })
	return err
}

func (l *hookedLot) Keys(ctx context.Context) ([]string, error) {
	return hooked(ctx, l, "Keys", func() ([]string, error) { return l.Lot.Keys(ctx) })
}

func (l *hookedLot) Status(ctx context.Context, owners []parking.Owner) (u parking.Usage, displaced []parking.Owner, err error) {
	displaced, err = hooked(ctx, l, "Status", func() (displaced []parking.Owner, err error) {
		u, displaced, err = l.Lot.Status(ctx, owners)
		return displaced, err
	})
	return u, displaced, err
}

func (l *hookedLot) Append(ctx context.Context, a []parking.Append, lease time.Duration) ([]parking.Appended, error) {
	return hooked(ctx, l, "Append", func() ([]parking.Appended, error) { return l.Lot.Append(ctx, a, lease) })
}

func (l *hookedLot) Lease(ctx context.Context, r parking.LeaseRequest) ([]parking.Leased, error) {
	return hooked(ctx, l, "Lease", func() ([]parking.Leased, error) { return l.Lot.Lease(ctx, r) })
}

func (l *hookedLot) Sync(ctx context.Context, s []parking.Step, lease time.Duration) ([]parking.Synced, error) {
	return hooked(ctx, l, "Sync", func() ([]parking.Synced, error) { return l.Lot.Sync(ctx, s, lease) })
}

func (l *hookedLot) Journal(ctx context.Context, begin []parking.Suspect, end []parking.Digest) error {
	_, err := hooked(ctx, l, "Journal", func() (bool, error) { return false, l.Lot.Journal(ctx, begin, end) })
	return err
}

// testLot is a lot in memory that counts its appends and can be down.
type testLot struct {
	hookedLot
	down    atomic.Bool
	appends atomic.Int64
}

func newTestLot() *testLot {
	l := &testLot{}
	l.Lot = new(parking.Memory).Lot(parking.Subscription{})
	l.hook = func(_ context.Context, method string, after bool) error {
		if l.down.Load() && !after {
			return errors.New("the database is down")
		}
		if method == "Append" && after {
			l.appends.Add(1)
		}
		return nil
	}
	return l
}

func (l *testLot) with(opts bus.SubscribeOptions) bus.SubscribeOptions {
	opts.Parking = lotStore{l}
	return opts
}

// wantParked checks the parked keys, each as key/reason/messages/error.
func (s *scene) wantParked(l parking.Lot, want string) {
	s.Helper()
	keys, err := l.List(s.Context(), "", 100)
	s.must(err)
	var got []string
	for _, k := range keys {
		got = append(got, fmt.Sprint(k.Key, "/", k.Reason, "/", k.Messages, "/", k.Error))
	}
	if strings.Join(got, " ") != want {
		s.Fatalf("the parked keys are %q, want %q", got, want)
	}
}

func numbered(key string, from, to int) string {
	var texts []string
	for i := from; i <= to; i++ {
		texts = append(texts, fmt.Sprint(key, i))
	}
	return strings.Join(texts, " ")
}

func TestAFailingKeyIsParkedInOrderAndComesBack(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		var mended atomic.Bool
		lot := newTestLot()
		s.handle(lot.with(bus.SubscribeOptions{Window: 4, Retry: bus.Retry{MaxAttempts: 1}}), func(_ context.Context, m handler.Message[string]) error {
			if m.Key == "a" && !mended.Load() {
				return errBoom
			}
			return nil
		})
		s.send(numbered("a", 1, 20) + " b1")
		s.pass(500 * time.Millisecond)
		s.want("a1 b1")
		s.wantParked(lot, "a/failing/20/boom")
		s.wantHealth("")
		if got := s.stats(); got.InFlight != 0 || got.Parking.Moved != 20 || got.Parking.Messages != 20 || got.Parking.FailingKeys != 1 {
			s.Errorf("Stats is %+v", got)
		}

		s.pass(time.Hour)
		if tries := len(s.events); tries < 15 || tries > 25 {
			s.Errorf("it was tried %d times in an hour, want intervals that grow to 5 minutes", tries)
		}
		s.events = nil
		mended.Store(true)
		s.send("a21")
		s.pass(6 * time.Minute)
		s.want(numbered("a", 1, 21))
		s.wantParked(lot, "")
		appends := lot.appends.Load()
		s.send("a22")
		s.pass(time.Second)
		s.want("a22")
		s.wantDead()
		if lot.appends.Load() != appends {
			s.Error("the key is not live again")
		}
	})
}

func TestWhatParksAKeyAndWhatIsStillDeadLettered(t *testing.T) {
	forever := bus.Retry{MaxAttempts: bus.Forever}
	for name, c := range map[string]struct {
		retry        bus.Retry
		err          error
		message      transports.Message
		parked, dead string
	}{
		"attempts run out":  {err: errBoom, parked: "a/failing/1/boom"},
		"endless retries":   {retry: forever, err: errBoom, parked: "a/failing/1/boom"},
		"a long wait":       {err: handler.RetryAfter(time.Hour, errBoom), parked: "a/failing/1/boom"},
		"alone unavailable": {err: handler.Unavailable(errBoom), parked: "a/failing/1/boom"},
		"permanent":         {err: handler.Permanent(errBoom), dead: "a1/1/boom"},
		"no key":            {err: errBoom, message: transports.Message{Body: []byte(`"a1"`)}, dead: "a1/5/boom"},
		"undecodable":       {message: transports.Message{Key: "a", Body: []byte("{")}, parked: "a/failing/1/decode: unexpected end of JSON input"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, bus.Options{}, func(s *scene) {
				lot := newTestLot()
				s.handle(lot.with(bus.SubscribeOptions{Retry: c.retry}), failOn("a1", c.err))
				if c.message.Topic = steps.Name; c.message.Body == nil {
					s.send("a1")
				} else {
					s.must(s.bus.Publish(s.Context(), c.message))
				}
				s.pass(time.Minute)
				s.wantParked(lot, c.parked)
				s.wantDead(strings.Fields(c.dead)...)
			})
		})
	}
}

func TestAKeyWhoseHandlerHangsIsParkedAndRepeatsNothing(t *testing.T) {
	for _, fails := range []bool{false, true} {
		play(t, bus.Options{}, func(s *scene) {
			lot, release := newTestLot(), make(chan struct{})
			var failed atomic.Bool
			s.handle(lot.with(bus.SubscribeOptions{Window: 16}), func(_ context.Context, m handler.Message[string]) error {
				if m.Data == "a1" {
					if <-release; fails && !failed.Swap(true) {
						return errBoom
					}
				}
				return nil
			})
			s.send(numbered("a", 1, 100) + " b1")
			s.pass(50 * time.Second)
			s.want("a1 b1")
			s.wantParked(lot, "a/busy/100/")
			close(release)
			s.pass(time.Second)
			if fails {
				s.want(numbered("a", 1, 100))
			} else {
				s.want(numbered("a", 2, 100))
			}
			s.wantParked(lot, "")
		})
	}
}

// The clock is the bubble's, so the times are exact.
func TestOtherKeysKeepTheirPaceBesideABusyOne(t *testing.T) {
	opts := bus.SubscribeOptions{Window: 256}
	even := othersTake(t, load(8000, evenKey), opts)
	without := othersTake(t, load(8000, tenthHot), opts)
	with := othersTake(t, load(8000, tenthHot), newTestLot().with(opts))
	if with > 2*even || without < 5*even {
		t.Errorf("the other keys took %v with parking, %v without, and %v beside no hot key", with, without, even)
	}
}

func TestEvenlySpreadKeysAreNeverParked(t *testing.T) {
	for _, keys := range []int{6, 12, 40, 100, 1000} {
		for _, listeners := range []int{16, 256} {
			play(t, bus.Options{}, func(s *scene) {
				lot := newTestLot()
				s.must(ledger.Publish(s.Context(), s.bus, load(5000, func(i int) string { return fmt.Sprint("k", i%keys) })...))
				var calls atomic.Int64
				s.must(ledger.Subscribe(s.Context(), s.bus, "sub", func(context.Context, handler.Message[string]) error {
					time.Sleep(time.Duration(2+calls.Add(1)*7919%7) * time.Millisecond)
					return nil
				}, new(lot.with(bus.SubscribeOptions{Window: 128, ListenerCount: listeners}))))
				s.pass(10 * time.Second)
				if got := s.stats(); got.Handled != 5000 || lot.appends.Load() > 0 {
					s.Errorf("with %d keys and %d listeners, %d were handled and %d parked", keys, listeners, got.Handled, got.Parking.Moved)
				}
			})
		}
	}
}

func TestAnOutageParksNothing(t *testing.T) {
	for _, keys := range []int{3, 200} {
		play(t, bus.Options{}, func(s *scene) {
			lot := newTestLot()
			s.must(ledger.Publish(s.Context(), s.bus, load(2000, func(i int) string { return fmt.Sprint("k", i%keys) })...))
			s.must(ledger.Subscribe(s.Context(), s.bus, "sub", func(context.Context, handler.Message[string]) error {
				return handler.Unavailable(errBoom)
			}, new(lot.with(bus.SubscribeOptions{Window: 64}))))
			s.pass(2 * time.Minute)
			s.wantParked(lot, "")
		})
	}
}

func TestAtALimitThePartitionWaitsAndSaysWhy(t *testing.T) {
	for why, limits := range map[string]bus.ParkingLimits{
		"keys are parked, the limit is 1":      {Keys: 1},
		"keys are parked, the limit is 0":      {Keys: bus.NoKeys},
		"messages are parked, the limit is 10": {Messages: 10},
		"bytes are parked, the limit is 1000":  {Bytes: 1000},
	} {
		play(t, bus.Options{}, func(s *scene) {
			var mended atomic.Bool
			opts := bus.SubscribeOptions{Window: 4, ParkingLimits: limits, Retry: bus.Retry{MaxAttempts: 1}}
			handled := map[string]*[]string{"a": {}, "b": {}, "c": {}}
			s.handle(newTestLot().with(opts), func(_ context.Context, m handler.Message[string]) error {
				if m.Key != "c" && !mended.Load() {
					return errBoom
				}
				*handled[m.Key] = append(*handled[m.Key], m.Data)
				return nil
			})
			s.send(numbered("a", 1, 30) + " " + numbered("b", 1, 30) + " c1")
			s.pass(time.Minute)
			s.wantHealth(why)
			s.wantReady(true)
			mended.Store(true)
			s.pass(10 * time.Minute)
			s.wantHealth("")
			s.wantDead()
			if got, want := fmt.Sprint(*handled["a"], *handled["b"], *handled["c"]), "["+numbered("a", 1, 30)+"] ["+numbered("b", 1, 30)+"] [c1]"; got != want {
				s.Errorf("%s: handled %s", why, got)
			}
		})
	}
}

func TestWithTheStoreDownLiveKeysGoOnAndNoPartitionStarts(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		lot := newTestLot()
		lot.down.Store(true)
		s.handle(lot.with(bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 1}}), failOn("a1", handler.RetryAfter(time.Hour, errBoom)))
		s.send("a1 b1")
		s.pass(time.Minute)
		s.want("")
		s.wantHealth("partition 0 waits for the store: the database is down")
		s.wantReady(false)

		lot.down.Store(false)
		s.pass(5 * time.Second)
		s.wantParked(lot, "a/failing/1/boom")
		s.wantHealth("")
		s.events = nil
		lot.down.Store(true)
		s.pass(time.Minute)
		s.send("a2 b2")
		s.pass(5 * time.Second)
		s.want("b2")
		s.wantHealth("messages cannot be parked: the database is down")
		lot.down.Store(false)
		s.pass(time.Minute)
		s.wantParked(lot, "a/failing/2/boom")
		s.wantHealth("")
	})
}

func TestAMemberThatStartsTriesTheFailingKeys(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		lot := newTestLot()
		s.handle(lot.with(bus.SubscribeOptions{}), failOn("a1", handler.RetryAfter(time.Hour, errBoom)))
		s.send("a1 a2")
		s.pass(time.Minute)
		s.want("a1")
		s.stop()
		s.start()
		s.pass(time.Second)
		s.want("a1")
	})
}

func TestParkedMessagesReachABatchHandlerAndItsMiddlewareWhole(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		var (
			mended atomic.Bool
			seen   = map[string]string{}
		)
		record := func(next handler.Raw) handler.Raw {
			return func(ctx context.Context, m handler.Message[[]byte]) error {
				got := fmt.Sprint(m.Key, m.Time.UnixNano(), m.Headers, m.Topic, m.Subscription)
				if before, ok := seen[m.ID]; ok && before != got {
					s.Errorf("message %s came as %s, and then as %s", m.ID, before, got)
				}
				seen[m.ID] = got
				return next(ctx, m)
			}
		}
		opts := newTestLot().with(bus.SubscribeOptions{Middleware: []handler.Middleware{record}, Retry: bus.Retry{MaxAttempts: 1}})
		s.handleBatches(3, opts, func([]string) error {
			if !mended.Load() {
				return handler.BatchError{0: errBoom}
			}
			return nil
		})
		for _, text := range []string{"a1", "a2", "a3", "a4"} {
			s.must(steps.PublishMessages(s.Context(), s.bus, handler.Message[string]{Meta: handler.Meta{Headers: map[string]string{"h": text}}, Data: text}))
		}
		s.pass(500 * time.Millisecond)
		s.want("a1,a2,a3")
		mended.Store(true)
		s.pass(5 * time.Second)
		s.want("a1 a2,a3,a4")
	})
}
