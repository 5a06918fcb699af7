package faults_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/transports"
)

// sendBare publishes bodies with another client, and nothing else: no ID, key or header.
func (s *stage) sendBare(bodies ...[]byte) {
	if s.broker.Log {
		s.must(servers.WithKafka(s.broker.URL, func(client *kgo.Client) error {
			var records []*kgo.Record
			for _, body := range bodies {
				records = append(records, &kgo.Record{Topic: s.topic.Name, Value: body})
			}
			return client.ProduceSync(s.ctx, records...).FirstErr()
		}))
		return
	}
	conn, err := amqp.Dial(s.broker.URL)
	s.must(err)
	defer conn.Close()
	channel, err := conn.Channel()
	s.must(err)
	s.must(channel.Confirm(false))
	for _, body := range bodies {
		confirm, err := channel.PublishWithDeferredConfirm(s.topic.Name, "", false, false, amqp.Publishing{Body: body})
		s.must(err)
		if !confirm.Wait() {
			s.Fatal("the broker refused a message")
		}
	}
}

func (s *stage) deadBodies() (bodies []string) {
	sub := transports.Subscription{Topic: s.topic.Name, Name: "sub"}
	s.must(s.publisher.Transport().(transports.DeadLetterWalker).WalkDeadLetters(s.ctx, sub, func(m transports.Message) (transports.DeadLetterAction, error) {
		bodies = append(bodies, string(m.Body))
		return transports.Keep, nil
	}))
	return bodies
}

func TestForeignGarbageIsDeadLetteredOnceAndNeverAZeroValue(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		const garbage = "\xff\x00{"
		s.sendBare([]byte(`{"id":"bare"}`), []byte(garbage), []byte("null"), []byte{}, nil)
		s.check.Sent(message{ID: "bare"})
		s.send("good")
		// A zero value would reach the checker as a message that nobody sent.
		b, leave := s.join(s.broker.URL, accept, &bus.SubscribeOptions{ListenerCount: 1})
		s.until("all six to be finished", func() bool {
			stats := b.Stats()[0]
			return stats.Handled+stats.DeadLettered+stats.Tombstones == 6
		})
		leave()
		s.verify(checker.Rules{Clean: true})

		want := []string{garbage, "null", "", ""}
		if s.broker.Log {
			want = want[:3] // a null value is a tombstone
		}
		if got := s.deadBodies(); !slices.Equal(got, want) {
			s.Errorf("the dead letters are %q, want %q", got, want)
		}
	})
}

func TestForeignMessagesWithNoIDAreAllHandledBehindTheIdempotencyMiddleware(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		var bodies [][]byte
		for _, id := range keys(100) {
			bodies = append(bodies, fmt.Appendf(nil, `{"id":%q}`, id))
			s.check.Sent(message{ID: id})
		}
		s.sendBare(bodies...)
		s.join(s.broker.URL, accept, &bus.SubscribeOptions{Middleware: []handler.Middleware{idempotency.Middleware(new(idempotency.Memory), nil)}})
		s.verify(checker.Rules{Clean: true})
	})
}

func TestMisbehavingHandlersKeepTheirKeysOrder(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		s.send(slices.Repeat([]string{"panic", "goexit", "overrun"}, 3)...)
		s.join(s.broker.URL, func(ctx context.Context, m handler.Message[message]) error {
			switch {
			case m.Attempt > 1:
			case m.Key == "panic":
				panic("boom")
			case m.Key == "goexit":
				runtime.Goexit()
			default:
				<-ctx.Done()
				time.Sleep(100 * time.Millisecond) // stands for a call that ignores its context
				return ctx.Err()
			}
			return nil
		}, &bus.SubscribeOptions{Timeout: 10 * time.Millisecond, Retry: bus.Retry{Delay: time.Millisecond}})
		s.verify(checker.Rules{Clean: true})
	})
}
