package faults_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/transports"
)

// publish records each message by the fate that the bus reports.
func (s *stage) publish(ctx context.Context, b *bus.Bus, messages ...message) error {
	err := s.topic.Publish(ctx, b, messages...)
	for i, result := range transports.Results(len(messages), err) {
		s.check.Published(result.Fate, messages[i])
	}
	return err
}

// dropRepliesFromNextPublish lets Kafka's client first count the partitions or dial,
// as it cannot send without those answers.
func (s *stage) dropRepliesFromNextPublish(link *proxy.Proxy) {
	if !s.broker.Log {
		link.DropReplies()
		return
	}
	drop := sync.OnceFunc(link.DropReplies)
	link.Enforce(proxy.KafkaPolicy{Answer: func(request kmsg.Request) kmsg.Response {
		if _, ok := request.(*kmsg.ProduceRequest); ok {
			drop()
		}
		return nil
	}})
}

func TestLostReplyIsNeverReportedAsNotSent(t *testing.T) {
	onEachBroker(t, 1, func(s *stage) {
		s.join(s.broker.URL, accept, nil)
		for _, ending := range []string{"heal", "cancel", "close"} {
			link := proxy.New(s.T, s.broker.URL)
			b := s.open(link.URL)
			s.must(s.publish(s.ctx, b, s.next(ending)...))
			s.verify(checker.Rules{})

			s.dropRepliesFromNextPublish(link)
			before, result := s.handled(), make(chan error, 1)
			ctx, cancel := context.WithCancel(s.ctx)
			go func(messages []message) { result <- s.publish(ctx, b, messages...) }(s.next(ending))
			s.until("the message whose reply is dropped", func() bool { return s.handled() > before })
			switch ending {
			case "heal":
				link.Heal()
			case "cancel":
				cancel()
			case "close":
				_ = b.Close() // the broker's silence may fail it
			}
			err := <-result
			cancel()
			if fate := transports.Results(1, err)[0].Fate; fate == bus.Refused || ending != "heal" && fate != bus.Unknown {
				s.Errorf("after %s, a stored message is reported as %v: %v", ending, fate, err)
			}
			link.Heal()
		}
		s.verify(checker.Rules{})
	})
}

func TestPublishingRecoversFromThousandsOfFailures(t *testing.T) {
	onEachBroker(t, 2, func(s *stage) {
		s.join(s.broker.URL, accept, nil)
		link := proxy.New(s.T, s.broker.URL)
		b := s.open(link.URL)
		s.must(s.publish(s.ctx, b, s.next(keys(100)...)...))

		link.Refuse()
		var publishers sync.WaitGroup
		for range 100 {
			messages := s.next(keys(50)...)
			publishers.Go(func() {
				for _, m := range messages {
					ctx, cancel := context.WithTimeout(s.ctx, 10*time.Millisecond)
					if err := s.publish(ctx, b, m); err == nil || errors.Is(err, bus.ErrInvalid) {
						s.Errorf("in an outage Publish gave %v, want an error that a retry can mend", err)
					}
					cancel()
				}
			})
		}
		publishers.Wait()
		if b.Health(s.ctx) == nil {
			s.Error("Health does not show the outage")
		}

		link.Heal()
		s.until("Health to recover", func() bool { return b.Health(s.ctx) == nil })
		// Were any room in a queue still held by the failures, these would not get through.
		for range 10 {
			s.must(s.publish(s.ctx, b, s.next(keys(1000)[100:]...)...))
		}
		s.verify(checker.Rules{})
	})
}

func TestCloseIsBoundedWithTheBrokerDown(t *testing.T) {
	for name, fault := range map[string]func(*proxy.Proxy){"refusing": (*proxy.Proxy).Refuse, "silent": (*proxy.Proxy).BlackHole} {
		t.Run(name, func(t *testing.T) {
			onEachBroker(t, 2, func(s *stage) {
				link := proxy.New(s.T, s.broker.URL)
				idle := s.open(link.URL)
				running, _ := s.join(link.URL, accept, nil)
				s.must(s.publish(s.ctx, idle, s.next(keys(10)...)...))
				s.verify(checker.Rules{})

				fault(link)
				closed := make(chan struct{}, 4)
				for _, b := range []*bus.Bus{idle, idle, running, running} {
					go func() {
						_ = b.Close() // it may report the outage
						closed <- struct{}{}
					}()
				}
				limit := time.After(3 * transports.SettleTimeout)
				for range cap(closed) {
					select {
					case <-closed:
					case <-limit:
						s.Fatal("Close does not return")
					}
				}
			})
		})
	}
}
