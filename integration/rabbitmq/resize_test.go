package rabbitmq_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

func (tr *traffic) subscription() transports.Subscription {
	return transports.Subscription{Topic: tr.topic.Name, Name: "sub"}
}

// bounded ends a resize that would wait for ever.
func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	return ctx
}

func silently(transports.ResizeProgress) {}

// trickle keeps a few publishes in flight at all times: Lanebus's, and another client's with a routing key of its own.
func (tr *traffic) trickle(t testing.TB, url string) (stop func()) {
	t.Helper()
	b, err := bus.New(connect(t, url, nil), &bus.Options{Logger: logger(t)})
	must(t, err)
	ch := rawChannel(t, url)
	stopping, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for seq := 1; stopping.Err() == nil; seq++ {
			foreign := checker.Message{Key: "foreign", Seq: seq}
			body, _ := json.Marshal(foreign)
			confirm, err := ch.PublishWithDeferredConfirm(tr.topic.Name, "elsewhere", false, false, amqp.Publishing{Body: body, Headers: amqp.Table{"lanebus-key": foreign.Key}})
			round := make([]checker.Message, 8)
			for i := range round {
				round[i] = checker.Message{Key: "k" + strconv.Itoa(seq%4*len(round)+i), Seq: seq}
			}
			if err := errors.Join(err, tr.topic.Publish(context.Background(), b, round...)); err != nil || !confirm.Wait() {
				t.Errorf("a publish failed: %v", err)
				return
			}
			tr.Sent(append(round, foreign)...)
			tr.confirmed.Add(int64(len(round) + 1))
			time.Sleep(20 * time.Millisecond) // the pace
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// resizeUntil ends a resize, as a kill would, at the first step that stop picks. It returns that step, or "" if it finished.
func resizeUntil(t testing.TB, operator *rabbitmq.Transport, sub transports.Subscription, to transports.Size, stop func(step string) bool) (stoppedAt string) {
	t.Helper()
	ctx, kill := context.WithCancel(bounded(t))
	defer kill()
	var err error
	// A busy broker may keep a killed resize's lock for longer than the next one waits, which then says to try again.
	testenv.Eventually(t, "the lock", func() error {
		begun := false
		err = operator.Resize(ctx, sub, to, func(p transports.ResizeProgress) {
			if begun = true; stoppedAt == "" && stop(p.Step) {
				stoppedAt = p.Step
				kill()
			}
		})
		return unless(begun || !errors.Is(err, transports.ErrResizing), "%v", err)
	})
	if stoppedAt == "" {
		must(t, err)
	} else {
		wantError(t, err, context.Canceled)
	}
	return stoppedAt
}

func at(words string) func(string) bool {
	return func(step string) bool { return strings.Contains(step, words) }
}

func awaitInterrupted(t testing.TB, operator *rabbitmq.Transport, sub transports.Subscription) {
	t.Helper()
	testenv.Eventually(t, "lag to show the interrupted resize", func() error {
		lag, err := operator.Lag(t.Context(), sub)
		must(t, err)
		return unless(lag.Resizing != nil && lag.Resizing.Interrupted, "it shows %+v", lag.Resizing)
	})
}

func wantWhole(t testing.TB, members ...member) {
	t.Helper()
	for _, m := range members {
		testenv.Eventually(t, "health", func() error { return m.Health(t.Context()) })
		if gaps := m.Stats()[0].Gaps; gaps != 0 {
			t.Errorf("a member counts %d gaps", gaps)
		}
	}
}

func wantGone(t testing.TB, url string, sub transports.Subscription, queues, exchanges []string) {
	t.Helper()
	for _, name := range queues {
		if _, err := rawChannel(t, url).QueueDeclarePassive(queueOf(sub, name), true, false, false, false, nil); err == nil {
			t.Errorf("queue %s is left", name)
		}
	}
	for _, name := range exchanges {
		if rawChannel(t, url).ExchangeDeclarePassive(queueOf(sub, name), "fanout", true, false, false, false, nil) == nil {
			t.Errorf("exchange %s is left", name)
		}
	}
}

func TestResizeCanBeKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 2)
	operator, sub, to := connect(t, url, nil), tr.subscription(), transports.Size{Partitions: 3, Prefetch: 40}
	steady, passing := tr.join(t, url), tr.join(t, url)
	stop := tr.trickle(t, url)
	tr.advance(t, 50)

	var killedAt []string
	deletions := 0
	for {
		step := resizeUntil(t, operator, sub, to, func(step string) bool {
			if at("deleting")(step) {
				deletions++
				return deletions == 1 || deletions == 3 // before the first queue, and between the two
			}
			return !slices.Contains(killedAt, step)
		})
		if step == "" {
			break
		}
		t.Log("killed before:", step)
		if killedAt = append(killedAt, step); slices.Contains(killedAt[:len(killedAt)-1], "telling the members") {
			awaitInterrupted(t, operator, sub)
		}
		// A member that starts declares the subscription, and must not undo what was done.
		passing.stop()
		passing = tr.join(t, url+[]string{"", "?declare=false"}[len(killedAt)%2])
		confirmed := tr.confirmed.Load()
		testenv.Eventually(t, "publishing", func() error { return unless(tr.confirmed.Load() > confirmed+20, "it stands") })
		if step == "cleaning up" {
			testenv.Eventually(t, "health to show the stall", func() error {
				err := steady.Health(t.Context())
				return unless(err != nil && strings.Contains(err.Error(), "run `lanebus resize` again"), "it is %v", err)
			})
			must(t, steady.Ready(t.Context()))
		}
	}
	if len(killedAt) < 20 {
		t.Errorf("it was killed only at %q", killedAt)
	}
	awaitSpread(t, 3, steady, passing)
	tr.advance(t, 50)
	stop()
	tr.verify(t, checker.Rules{Clean: true})
	wantWhole(t, steady, passing)
	wantGone(t, url, sub, []string{"0", "1"}, []string{"r1.detour", "r1.todo.finish", "v1.partitions.2", "v1.prefetch.256"})
}

func TestResizeDownAndAgainUnderLoad(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 3)
	operator, sub := connect(t, url, nil), tr.subscription()
	members := []member{tr.join(t, url+"?prefetch=64"), tr.join(t, url+"?prefetch=64&declare=false")}
	stop := tr.trickle(t, url)
	tr.advance(t, 50)

	// Of two at once, one is refused.
	must(t, operator.Resize(bounded(t), sub, transports.Size{Partitions: 1}, func(p transports.ResizeProgress) {
		if p.Step == "switching the keys" {
			wantError(t, connect(t, url, nil).Resize(bounded(t), sub, transports.Size{Partitions: 5}, silently), transports.ErrResizing)
		}
	}))
	tr.advance(t, 50)
	wantGone(t, url, sub, []string{"0", "2", "seat.2", "seat.3"}, nil)

	// One with another size finishes the one before.
	resizeUntil(t, operator, sub, transports.Size{Prefetch: 1000}, at("switching other"))
	resizeUntil(t, operator, sub, transports.Size{Partitions: 2}, func(string) bool { return false })
	plan, err := connect(t, url, nil).PlanResize(t.Context(), sub, transports.Size{})
	if must(t, err); plan.From != (transports.Size{Partitions: 2, Prefetch: 1000}) || plan.Unfinished != nil {
		t.Errorf("it now has %+v", plan)
	}

	members[0].stop()
	members[0] = tr.join(t, url+"?prefetch=64&declare=false") // with the URL and the Partitions of before
	awaitSpread(t, 2, members...)
	stop()
	tr.verify(t, checker.Rules{Clean: true})
	wantWhole(t, members...)

	// The new queues are watched like the old.
	deleteQueue(t, url, queueOf(sub, "r3.1"))
	repairer := tr.join(t, url)
	testenv.Eventually(t, "the gap", func() error { return unless(repairer.Stats()[0].Gaps > 0, "none is counted") })
	tr.trickle(t, url)
	tr.advance(t, 100)
}

func TestResizeWaitsForAMessageThatAMemberHolds(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	operator := connect(t, url, nil)
	sub := declared(t, operator, 1)
	publish := func(id string) {
		must(t, operator.Publish(t.Context(), []transports.Message{{Topic: sub.Topic, ID: id, Key: "k", Body: []byte(id)}}))
	}
	publish("first")
	_, err := operator.PlanResize(t.Context(), sub, transports.Size{Partitions: 2})
	wantError(t, err, nil, "messages are waiting (1) and no member is consuming")

	started := make(chan struct{})
	crashing := connect(t, url, nil)
	join(t, crashing, bus.Topic[[]byte]{Name: sub.Topic}, func(ctx context.Context, _ handler.Message[[]byte]) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	}, nil)
	next(t, started)

	// The queue now counts no message, and must not be deleted.
	var got <-chan handler.Message[[]byte]
	looks := 0
	must(t, operator.Resize(bounded(t), sub, transports.Size{Partitions: 2}, func(p transports.ResizeProgress) {
		switch {
		case at("waiting for members")(p.Step):
			if looks++; looks == 1 {
				publish("second")
			} else if looks == 10 {
				must(t, crashing.Close())
			}
		case at("waiting for a member to start")(p.Step) && got == nil:
			_, got = collect(t, connect(t, url, nil), sub.Topic, nil)
		}
	}))
	if got == nil {
		t.Fatal("the resize did not wait")
	}
	if first, second := next(t, got), next(t, got); first.ID != "first" || second.ID != "second" {
		t.Errorf("got %s, then %s", first.ID, second.ID)
	}
}

func TestRedriveFollowsItsKeyAfterAResize(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	operator := connect(t, url, nil)
	sub := declared(t, operator, 1)
	letters := numbered(sub.DeadLetters(), 16)
	for _, m := range letters {
		m.Headers = map[string]string{transports.HeaderDeadPartition: "0"}
		must(t, operator.DeadLetter(t.Context(), sub, m))
	}
	redrive := func(transports.Message) (transports.DeadLetterAction, error) { return transports.Redrive, nil }

	// The next run makes the new queues again, so no letter may go there yet.
	resizeUntil(t, operator, sub, transports.Size{Partitions: 2}, at("creating the detour"))
	wantError(t, operator.WalkDeadLetters(t.Context(), sub, redrive), transports.ErrResizing, "not ready")
	resizeUntil(t, operator, sub, transports.Size{Partitions: 2}, func(string) bool { return false })

	must(t, operator.Publish(t.Context(), numbered(sub.Topic, len(letters))))
	awaitWaiting(t, operator, sub, len(letters))
	live, err := operator.Lag(t.Context(), sub)
	must(t, err)

	must(t, operator.WalkDeadLetters(t.Context(), sub, redrive))
	awaitWaiting(t, operator, sub, 2*len(letters))
	both, err := operator.Lag(t.Context(), sub)
	if must(t, err); live.Partitions[1].Waiting == 0 || both.Partitions[1].Waiting != 2*live.Partitions[1].Waiting {
		t.Errorf("live messages went to %+v, and with the redriven there are %+v", live.Partitions, both.Partitions)
	}
}

func TestResizeRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	operator := connect(t, url, nil)
	sub, missing, unordered := declared(t, operator, 1), newSubscription(t, 1), newSubscription(t, 0)
	unordered.Unordered = true
	must(t, operator.Declare(t.Context(), unordered))
	onQueue := sub
	onQueue.Queue = "theirs"
	two := transports.Size{Partitions: 2}
	wantError(t, operator.Resize(bounded(t), missing, two, silently), transports.ErrNotFound)
	wantError(t, operator.Resize(bounded(t), unordered, two, silently), errors.ErrUnsupported, "Unordered")
	wantError(t, operator.Resize(bounded(t), onQueue, two, silently), errors.ErrUnsupported, `"theirs"`)
	wantError(t, operator.Resize(bounded(t), sub, transports.Size{Partitions: 65}, silently), errors.ErrUnsupported, "64")
	wantError(t, operator.Resize(bounded(t), sub, transports.Size{Prefetch: 1 << 16}, silently), transports.ErrInvalid, "65535")
	wantError(t, connect(t, url+"?declare=false", nil).Resize(bounded(t), sub, two, silently), errors.ErrUnsupported, "declare=false")
	wantGone(t, url, sub, nil, []string{"r1"})
}

// With long names the broker's replies are cut short, so nothing can be read from them.
func TestResizeWithTheLongestNames(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	operator, sub := connect(t, url, nil), newSubscription(t, 1)
	sub.Topic += strings.Repeat("x", 220-len(sub.Topic)-len(sub.Name))
	must(t, operator.Declare(t.Context(), sub))
	must(t, operator.Resize(bounded(t), sub, transports.Size{Partitions: 2, Prefetch: 65535}, silently))
	_, got := collect(t, connect(t, url, nil), sub.Topic, nil)
	must(t, operator.Publish(t.Context(), numbered(sub.Topic, 1)))
	next(t, got)
}

func TestResizeWithPauseAndRemove(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 1)
	operator, sub := connect(t, url, nil), tr.subscription()
	m := tr.join(t, url)
	stop := tr.trickle(t, url)
	tr.advance(t, 50)

	// A pause in the middle makes the resize wait, and outlasts it.
	pause := func(paused bool) {
		must(t, operator.SetPaused(t.Context(), sub, paused))
		testenv.Eventually(t, "the member to obey", func() error { return unless(m.Stats()[0].Paused == paused, "it has not") })
	}
	waited := false
	must(t, operator.Resize(bounded(t), sub, transports.Size{Partitions: 2}, func(p transports.ResizeProgress) {
		switch {
		case p.Step == "creating the detour":
			pause(true)
			// The resize waits only for a backlog. The round under way may have been handled.
			confirmed := tr.confirmed.Load()
			testenv.Eventually(t, "a backlog", func() error { return unless(tr.confirmed.Load() > confirmed+20, "publishing stands") })
		case at("be resumed")(p.Step) && !waited:
			waited = true
			pause(false)
		case p.Step == "cleaning up":
			pause(true)
		}
	}))
	if !waited {
		t.Error("the resize did not wait for the paused member")
	}
	pause(false)
	awaitSpread(t, 2, m)
	stop()
	tr.verify(t, checker.Rules{Clean: true})
	wantWhole(t, m)

	m.stop()
	resizeUntil(t, operator, sub, transports.Size{Partitions: 3}, at("closing the detour"))
	testenv.Eventually(t, "the removal", func() error { _, err := operator.Remove(t.Context(), sub, false); return err })
	wantGone(t, url, sub, []string{"r1.0", "r1.1", "r2.0", "r2.2", "seat.3"}, []string{"r1", "r2", "r2.detour", "r2.todo.finish", "r0.bit.16", "settings"})
	sub.Config.Partitions = 4
	must(t, operator.Declare(t.Context(), sub))
	if lag, err := operator.Lag(t.Context(), sub); err != nil || len(lag.Partitions) != 4 || lag.Resizing != nil {
		t.Errorf("declared anew, it has %+v (%v)", lag, err)
	}
}

// A declaration that began before the resize must not bind the old queues again.
func TestResizeBesideEndlessDeclarations(t *testing.T) {
	t.Parallel()
	url, tr := testenv.RabbitMQ(t), newTraffic(t, 2)
	operator, sub := connect(t, url, nil), tr.subscription()
	m := tr.join(t, url)
	stop := tr.trickle(t, url)

	// Over a slow link, a declaration spans several steps.
	ctx, cancel := context.WithCancel(t.Context())
	var declaring sync.WaitGroup
	defer declaring.Wait()
	defer cancel()
	var finished atomic.Int64
	for _, millis := range []time.Duration{40, 50, 65, 80, 100} {
		link := proxy.New(t, url)
		starter := connect(t, link.URL, nil)
		must(t, starter.Declare(ctx, sub))
		link.Delay(millis * time.Millisecond)
		declaring.Go(func() {
			for ctx.Err() == nil {
				if err := starter.Declare(ctx, sub); err != nil && ctx.Err() == nil {
					t.Error(err)
				}
				finished.Add(1)
			}
		})
	}
	testenv.Eventually(t, "the declarations to be out of step", func() error { return unless(finished.Load() >= 3, "they are not") })
	must(t, operator.Resize(bounded(t), sub, transports.Size{Partitions: 3}, silently))
	awaitSpread(t, 3, m)
	tr.advance(t, 500)
	stop()
	tr.verify(t, checker.Rules{Clean: true})
	wantWhole(t, m)
	wantGone(t, url, sub, []string{"0", "1"}, []string{"v1.partitions.2"})
}
