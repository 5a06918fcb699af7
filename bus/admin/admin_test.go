package admin_test

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	words  = bus.Topic[string]{Name: "words", Partitions: 1, Key: func(w string) string { return w[:1] }}
	search = admin.Subscription{Topic: "words", Name: "search"}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func newBus(t *testing.T, transport transports.Transport) *bus.Bus {
	t.Helper()
	b, err := bus.New(transport, &bus.Options{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// start runs the bus until it has nothing to do.
func start(t *testing.T, b *bus.Bus) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = b.Run(ctx) })
	time.Sleep(time.Second) // on the bubble's clock; settling is batched
	return func() { cancel(); running.Wait() }
}

// recorder is a subscription that keeps what it handles, and fails as told.
type recorder struct {
	mu   sync.Mutex
	got  []handler.Message[string]
	fail map[string]error
}

func subscribe(t *testing.T, b *bus.Bus, name string, fail map[string]error, opts *bus.SubscribeOptions) *recorder {
	r := &recorder{fail: fail}
	must(t, words.Subscribe(t.Context(), b, name, func(_ context.Context, m handler.Message[string]) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.fail[m.Data] == nil {
			r.got = append(r.got, m)
		}
		return r.fail[m.Data]
	}, opts))
	return r
}

// take returns what was handled since the last call, sorted.
func (r *recorder) take() (data []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.got {
		data = append(data, m.Data)
	}
	r.got = nil
	slices.Sort(data)
	return data
}

type age struct {
	age   time.Duration
	known bool
}

func ageOf(l admin.Lag) (a age) {
	a.age, a.known = l.Age()
	return a
}

var stuck = map[string]error{"a1": handler.RetryAfter(time.Hour, errors.New("stuck"))}

func TestLagCountsWhatWaitsAndNamesAStuckKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBus(t, memory.New(nil))
		subscribe(t, b, "search", stuck, &bus.SubscribeOptions{GroupID: "indexers"})
		subscribe(t, b, "mail", nil, nil)
		must(t, words.Publish(t.Context(), b, "a1", "a2", "b1"))
		time.Sleep(time.Minute)

		lag, err := admin.LagOf(t.Context(), b, search)
		must(t, err)
		equal(t, []any{lag.Waiting, lag.Members, ageOf(lag)}, []any{int64(3), 0, age{time.Minute, true}})

		defer start(t, b)()
		lags, err := admin.Lags(t.Context(), b)
		must(t, err)
		equal(t, []any{lags[0].Waiting, lags[0].Local.HeldKeys[0].Key, lags[0].Local.Handled}, []any{int64(2), "a", int64(1)})
		equal(t, []any{lags[1].Waiting, ageOf(lags[1])}, []any{int64(0), age{0, true}})

		groups, err := admin.GroupLags(t.Context(), newBus(t, b.Transport()), "words")
		must(t, err)
		equal(t, []string{groups[0].Group, groups[0].Subscription, groups[1].Group, groups[1].Subscription}, []string{"indexers", "", "mail.words", "mail"})
	})
}

// queue reports lag as RabbitMQ does: ready messages only, and no age.
type queue struct {
	transports.Transport
	members int
	ready   int64
	idle    []transports.PartitionLag
}

func (q *queue) Lag(context.Context, transports.Subscription) (transports.Lag, error) {
	return transports.Lag{Members: q.members, Partitions: append([]transports.PartitionLag{{Waiting: q.ready}}, q.idle...), ExcludesHeld: true}, nil
}

func TestAnAgeThatTheBrokerCannotTellIsUnknownUnlessAMemberKnowsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := &queue{Transport: memory.New(&memory.Options{Queue: true})}
		member, outsider := newBus(t, broker), newBus(t, broker)
		subscribe(t, member, "search", stuck, nil)
		check := func(b *bus.Bus, waiting int64, partial bool, want age) {
			t.Helper()
			lag, err := admin.LagOf(t.Context(), b, search)
			must(t, err)
			equal(t, []any{lag.Waiting, lag.Partial, ageOf(lag)}, []any{waiting, partial, want})
		}
		check(outsider, 0, false, age{0, true})

		must(t, words.Publish(t.Context(), member, "a1", "a2"))
		broker.ready = 2
		check(outsider, 2, false, age{})

		defer start(t, member)()
		time.Sleep(time.Minute)
		broker.members, broker.ready = 1, 0
		check(outsider, 0, true, age{})
		check(member, 2, false, age{time.Minute + time.Second, true})

		broker.idle = []transports.PartitionLag{{Partition: 1}}
		check(member, 2, false, age{time.Minute + time.Second, true})

		broker.members = 2
		check(member, 2, true, age{time.Minute + time.Second, false})
		broker.idle = nil
		check(member, 2, true, age{time.Minute + time.Second, true})
	})
}

func TestRewindMovesOnlyWhenAppliedAndOnlyAsPlanned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, b := t.Context(), newBus(t, memory.New(nil))
		r := subscribe(t, b, "search", nil, nil)
		must(t, words.Publish(ctx, b, "a1"))
		time.Sleep(time.Hour)
		must(t, words.Publish(ctx, b, "a2", "a3"))
		start(t, b)()
		r.take()

		plan, err := admin.PlanRewind(ctx, b, search, admin.Target{Time: time.Now().Add(-time.Minute)})
		must(t, err)
		replayed, skipped := plan.Distance()
		equal(t, []int64{replayed, skipped}, []int64{2, 0})

		stop := start(t, b)
		equal(t, r.take(), nil)
		is(t, plan.Apply(ctx), admin.ErrActive)
		stop()

		must(t, plan.Apply(ctx))
		start(t, b)()
		equal(t, r.take(), []string{"a2", "a3"})

		must(t, words.Publish(ctx, b, "a4"))
		plan, err = admin.PlanRewind(ctx, b, search, admin.Target{Start: bus.Latest})
		must(t, err)
		must(t, words.Publish(ctx, b, "a5"))
		must(t, plan.Apply(ctx))
		start(t, b)()
		equal(t, r.take(), []string{"a5"})

		for _, bad := range []admin.Target{{}, {Start: 9}, {Start: bus.Earliest, Time: time.Now()}, {Offsets: map[int]int64{}}} {
			_, err = admin.PlanRewind(ctx, b, search, bad)
			is(t, err, bus.ErrInvalid)
		}
	})
}

func listed(t *testing.T, b *bus.Bus, filter *admin.Filter) (bodies []string) {
	t.Helper()
	for letter, err := range admin.DeadLetters(t.Context(), b, search, filter) {
		must(t, err)
		bodies = append(bodies, string(letter.Data[1:3]))
	}
	slices.Sort(bodies)
	return bodies
}

func TestDeadLettersAreListedFilteredRedrivenAndPurged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, b := t.Context(), newBus(t, memory.New(nil))
		timeout, schema := handler.Permanent(errors.New("index Timeout")), handler.Permanent(errors.New("bad schema"))
		r := subscribe(t, b, "search", map[string]error{"a1": timeout, "a2": schema, "b1": timeout}, nil)
		other := subscribe(t, b, "mail", nil, nil)
		defer start(t, b)()
		first := handler.Meta{ID: "first", Type: "word.said", Headers: map[string]string{"tenant": "t-1"}}
		must(t, words.PublishMessages(ctx, b, handler.Message[string]{Meta: first, Data: "a1"}))
		began := time.Now()
		time.Sleep(time.Second)
		must(t, words.Publish(ctx, b, "a2", "b1"))
		synctest.Wait()
		other.take()

		for d, err := range admin.DeadLetters(ctx, b, search, nil) {
			must(t, err)
			equal(t, []any{d.ID, d.Topic, d.Type, d.Headers, d.Error, d.Attempts, d.DeadAt.Equal(began)},
				[]any{"first", "words", "word.said", first.Headers, timeout.Error(), 1, true})
			break
		}
		equal(t, listed(t, b, nil), []string{"a1", "a2", "b1"})
		equal(t, listed(t, b, &admin.Filter{Error: "TIMEOUT"}), []string{"a1", "b1"})
		equal(t, listed(t, b, &admin.Filter{Keys: []string{"a"}, Error: "schema"}), []string{"a2"})
		equal(t, listed(t, b, &admin.Filter{Until: began}), []string{"a1"})
		equal(t, listed(t, b, &admin.Filter{IDs: []string{""}}), nil)
		read := 0
		endsInOne := func(d *admin.DeadLetter) bool { read++; return d.Data[2] == '1' }
		equal(t, listed(t, b, &admin.Filter{Keys: []string{"a"}, Match: endsInOne}), []string{"a1"})
		equal(t, read, 3)

		r.fail = nil
		n, err := admin.Redrive(ctx, b, search, &admin.Filter{IDs: []string{"first"}})
		must(t, err)
		synctest.Wait()
		equal(t, []any{n, r.got[0].ID, r.got[0].Key, r.got[0].Headers}, []any{1, "first", "a", first.Headers})

		n, err = admin.Purge(ctx, b, search, &admin.Filter{Keys: []string{"b"}})
		must(t, err)
		synctest.Wait()
		equal(t, []any{n, listed(t, b, nil), r.take(), other.take()}, []any{1, []string{"a2"}, []string{"a1"}, []string(nil)})
	})
}

func TestTailShowsEvenABrokenEnvelopeAndTakesNothing(t *testing.T) {
	ctx, b := t.Context(), newBus(t, memory.New(nil))
	subscribe(t, b, "search", nil, nil)
	must(t, words.Publish(ctx, b, "before"))
	broken := transports.Message{Topic: "words", Body: []byte("{"), Headers: map[string]string{"content-type": "application/cloudevents+json"}}
	seen := errors.New("seen")
	is(t, admin.Tail(ctx, b, "words", func(m handler.Message[[]byte]) error {
		equal(t, []any{string(m.Data), m.Headers}, []any{"{", broken.Headers})
		return seen
	}, &admin.TailOptions{Ready: func() { must(t, b.Publish(ctx, broken)) }}), seen)

	lag, err := admin.LagOf(ctx, b, search)
	must(t, err)
	equal(t, lag.Waiting, 2)
}

func TestWhatCannotBeDoneSaysWhy(t *testing.T) {
	type bare struct{ transports.Transport }
	for _, c := range []struct {
		transport transports.Transport
		topic     string
		want      error
	}{
		{memory.New(nil), "wrods", admin.ErrNotFound},
		{memory.New(nil), "two words", bus.ErrInvalid},
		{bare{memory.New(nil)}, "words", errors.ErrUnsupported},
	} {
		ctx, b, sub := t.Context(), newBus(t, c.transport), admin.Subscription{Topic: c.topic, Name: "search"}
		_, err := admin.LagOf(ctx, b, sub)
		is(t, err, c.want)
		_, err = admin.GroupLags(ctx, b, c.topic)
		is(t, err, c.want)
		_, err = admin.PlanRewind(ctx, b, sub, admin.Target{Start: bus.Earliest})
		is(t, err, c.want)
		_, err = admin.Redrive(ctx, b, sub, nil)
		is(t, err, c.want)
		is(t, admin.Tail(ctx, b, c.topic, nil, nil), c.want)
	}
}
