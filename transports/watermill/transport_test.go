package watermill_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/watermill"
)

var (
	unordered = &bus.SubscribeOptions{Unordered: true}
	deadSteps = bus.Topic[[]byte]{Name: "sub.steps.dlq"}
)

func accept(context.Context, handler.Message[[]byte]) error { return nil }

func mount(t *testing.T, publisher message.Publisher, subscriber message.Subscriber, backend watermill.Backend) *bus.Bus {
	t.Helper()
	backend.Confirms = true
	transport, err := watermill.New(publisher, func(transports.Subscription) (message.Subscriber, error) { return subscriber, nil }, backend)
	must(t, err)
	return newBus(t, transport)
}

func mountGoChannel(t *testing.T, config gochannel.Config) *bus.Bus {
	t.Helper()
	pubSub := gochannel.NewGoChannel(config, nil)
	return mount(t, pubSub, pubSub, watermill.Backend{History: config.Persistent})
}

func TestGoChannelCarriesEveryFieldToEverySubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mountGoChannel(t, gochannel.Config{Persistent: true})
		sent := handler.Meta{ID: "m-1", Topic: "steps", Key: "größe", Time: time.Now().UTC(), Headers: map[string]string{"a": ""}}
		body := []byte("\x00\xff")
		must(t, steps.PublishMessages(t.Context(), b, handler.Message[[]byte]{Meta: sent, Data: body}))
		must(t, steps.Delete(t.Context(), b, "gone"))
		body[0] = 'x' // the caller may reuse it

		var values, tombstones atomic.Int32
		for _, name := range []string{"one", "two"} {
			want := sent
			want.Subscription, want.Attempt = name, 1
			must(t, steps.Subscribe(t.Context(), b, name, func(_ context.Context, m handler.Message[[]byte]) error {
				switch {
				case m.Tombstone && m.Key == "gone":
					tombstones.Add(1)
				case reflect.DeepEqual(m.Meta, want) && string(m.Data) == "\x00\xff":
					values.Add(1)
				default:
					t.Errorf("got %+v", m)
				}
				return nil
			}, &bus.SubscribeOptions{Unordered: true, Tombstones: true, Start: bus.Earliest}))
		}
		runFor(t, b, time.Minute)
		runFor(t, b, time.Minute)
		if values.Load() != 2 || tombstones.Load() != 2 {
			t.Fatalf("got %d values and %d tombstones, want 2 of each", values.Load(), tombstones.Load())
		}
	})
}

func TestGoChannelWithNoHistoryLosesNothingAroundRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := mountGoChannel(t, gochannel.Config{})
		var seen journal
		must(t, deadSteps.Subscribe(t.Context(), b, "undertaker", func(_ context.Context, m handler.Message[[]byte]) error {
			seen.note(fmt.Sprintf("dead:%s:%s", m.Data, m.Headers[transports.HeaderDeadError]))
			return nil
		}, unordered))
		var mended atomic.Bool
		must(t, steps.Subscribe(t.Context(), b, "sub", func(_ context.Context, m handler.Message[[]byte]) error {
			if string(m.Data) == "bad" {
				return handler.Permanent(errors.New("spoilt"))
			}
			if seen.note(string(m.Data)); !mended.Load() {
				return handler.RetryAfter(time.Hour, nil)
			}
			return nil
		}, unordered))

		must(t, steps.Publish(t.Context(), b, []byte("held")))
		runFor(t, b, time.Minute)
		mended.Store(true)
		runFor(t, b, time.Minute)
		seen.want(t, "held held")
		must(t, steps.Publish(t.Context(), b, []byte("bad")))
		runFor(t, b, time.Minute)
		seen.want(t, "dead:bad:spoilt")
	})
}

func TestGoChannelBacklogLargerThanTheWindowIsAllHandled(t *testing.T) {
	b := mountGoChannel(t, gochannel.Config{Persistent: true})
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var handled atomic.Int32
	must(t, steps.Subscribe(ctx, b, "sub", func(context.Context, handler.Message[[]byte]) error {
		if handled.Add(1) == 500 {
			stop()
		}
		return nil
	}, &bus.SubscribeOptions{Unordered: true, Window: 4}))
	must(t, steps.Publish(ctx, b, slices.Repeat([][]byte{[]byte("a")}, 500)...))
	if must(t, b.Run(ctx)); handled.Load() != 500 {
		t.Fatalf("%d of 500 were handled", handled.Load())
	}
}

func TestWhatTheBackendCannotKeepIsRefused(t *testing.T) {
	ctx := t.Context()
	_, err := watermill.New(gochannel.NewGoChannel(gochannel.Config{}, nil), nil, watermill.Backend{})
	wantError(t, err, errors.ErrUnsupported, "Confirms")

	log, queue := mountGoChannel(t, gochannel.Config{Persistent: true}), mountGoChannel(t, gochannel.Config{})
	compacted := bus.Topic[[]byte]{Name: "compacted", Key: steps.Key, Compact: true}
	for text, err := range map[string]error{
		"order":              steps.Subscribe(ctx, log, "sub", accept, nil),
		"Latest":             steps.Subscribe(ctx, log, "sub", accept, &bus.SubscribeOptions{Unordered: true, Start: bus.Latest}),
		"Earliest":           steps.Subscribe(ctx, queue, "sub", accept, &bus.SubscribeOptions{Unordered: true, Start: bus.Earliest}),
		"at a time":          steps.Subscribe(ctx, log, "sub", accept, &bus.SubscribeOptions{Unordered: true, StartTime: time.Now()}),
		"Queue":              steps.Subscribe(ctx, log, "sub", accept, &bus.SubscribeOptions{Unordered: true, Queue: "q"}),
		"sub.steps.dlq":      steps.Subscribe(ctx, queue, "sub", accept, unordered),
		"compaction":         compacted.Subscribe(ctx, log, "sub", accept, unordered),
		"retention":          compacted.Publish(ctx, log, []byte("a1")),
		"AllowNoSubscribers": steps.Publish(ctx, queue, []byte("a1")),
		"key is not UTF-8":   steps.Publish(ctx, log, []byte("\xff")),
		`"h" is not UTF-8`:   log.Publish(ctx, transports.Message{Topic: "steps", Headers: map[string]string{"h": "\xff"}}),
	} {
		wantError(t, err, errors.ErrUnsupported, text)
	}
	must(t, bus.Topic[int]{Name: "news", AllowNoSubscribers: true}.Publish(ctx, queue, 1))
}

type publisherFunc func(topic string, msgs ...*message.Message) error

func (f publisherFunc) Publish(topic string, msgs ...*message.Message) error {
	return f(topic, msgs...)
}
func (publisherFunc) Close() error { return nil }

func fates(n int, err error) (fates []transports.Fate) {
	for _, result := range transports.Results(n, err) {
		fates = append(fates, result.Fate)
	}
	return fates
}

func TestFailedPublishSaysEachMessagesFate(t *testing.T) {
	b := mount(t, publisherFunc(func(topic string, _ ...*message.Message) error {
		if topic == "broken" {
			return errors.New("connection reset")
		}
		return nil
	}), nil, watermill.Backend{History: true})

	err := b.Publish(t.Context(), transports.Message{Topic: "broken"}, transports.Message{Topic: "fine"},
		transports.Message{Topic: "fine", Key: "\xff"}, transports.Message{Topic: "fine"})
	if got, want := fates(4, err), []transports.Fate{bus.Unknown, bus.Stored, bus.Refused, bus.Refused}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	err = b.Publish(t.Context(), slices.Repeat([]transports.Message{{Topic: "broken"}}, 1001)...)
	if got := fates(1001, err); got[999] != bus.Unknown || got[1000] != bus.Refused {
		t.Errorf("after a failed chunk: got %v", got[999:])
	}
}

func TestBackendsPanicIsAnError(t *testing.T) {
	b := mount(t, publisherFunc(func(string, ...*message.Message) error { panic("no logger") }), nil, watermill.Backend{History: true})
	wantError(t, steps.Publish(t.Context(), b, []byte("a1")), nil, "outcome unknown: watermill: the backend panicked: no logger")
}

func TestBlockedBackendHoldsUpNeitherPublishNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		transport, err := watermill.New(publisherFunc(func(string, ...*message.Message) error {
			<-release
			return nil
		}), nil, watermill.Backend{Confirms: true, History: true})
		must(t, err)
		counts := map[transports.Fate]int{}
		for range 300 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			err := transport.Publish(ctx, []transports.Message{{Topic: "steps"}})
			cancel()
			wantError(t, err, context.DeadlineExceeded, "")
			counts[fates(1, err)[0]]++
		}
		if counts[bus.Unknown] != 256 || counts[bus.Refused] != 44 {
			t.Errorf("got %v, want the calls left waiting to stop at 256", counts)
		}
		wantError(t, transport.Close(), nil, "did not close")
		wantError(t, transport.Publish(t.Context(), []transports.Message{{Topic: "steps"}}), bus.ErrClosed, "")
	})
}

// scripted is a Subscriber whose channels the test feeds.
type scripted chan chan *message.Message

func (s scripted) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	messages := make(chan *message.Message)
	s <- messages
	return messages, nil
}
func (scripted) Close() error { return nil }

func runScripted(t *testing.T, publisher publisherFunc, h handler.Raw) (*bus.Bus, scripted) {
	t.Helper()
	channels := make(scripted, 1)
	b := mount(t, publisher, channels, watermill.Backend{History: true})
	must(t, steps.Subscribe(t.Context(), b, "sub", h, unordered))
	go func() { _ = b.Run(t.Context()) }() // closing the bus waits for it
	return b, channels
}

func TestClosedChannelIsReportedAndReopened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, channels := runScripted(t, nil, accept)
		close(<-channels)
		synctest.Wait()
		wantError(t, b.Health(t.Context()), nil, "closed its channel")
		msg := message.NewMessage("m-1", nil)
		<-channels <- msg
		<-msg.Acked()
		must(t, b.Health(t.Context()))
	})
}

func TestMissedAckDeadlineIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, channels := runScripted(t, nil, func(context.Context, handler.Message[[]byte]) error {
			time.Sleep(time.Minute)
			return nil
		})
		messages := <-channels
		deliver := func(deadline time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			msg := message.NewMessageWithContext(ctx, "m-1", nil)
			messages <- msg
			<-msg.Acked()
			return b.Health(t.Context())
		}
		wantError(t, deliver(time.Second), nil, "acknowledgement deadline")
		must(t, deliver(time.Hour))
	})
}

func TestMessageIsNotAcknowledgedBeforeItsDeadLetterIsStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mended := time.Now().Add(time.Minute)
		_, channels := runScripted(t, func(string, ...*message.Message) error {
			if time.Now().Before(mended) {
				return errors.New("disk full")
			}
			return nil
		}, func(context.Context, handler.Message[[]byte]) error { return handler.Permanent(nil) })
		msg := message.NewMessage("m-1", nil)
		<-channels <- msg
		if <-msg.Acked(); time.Now().Before(mended) {
			t.Fatal("the message was acknowledged with no dead letter")
		}
	})
}
