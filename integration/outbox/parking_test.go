package outbox_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
)

// meter counts the publishes that mix key "bad" with others, and keeps that key's confirmed IDs.
type meter struct {
	to    bus.Publisher
	mixed atomic.Int64

	mu  sync.Mutex
	bad []string
}

func isBad(m transports.Message) bool { return m.Key == "bad" }

func (m *meter) Publish(ctx context.Context, msgs ...transports.Message) error {
	err := m.to.Publish(ctx, msgs...)
	if i := slices.IndexFunc(msgs, isBad); i >= 0 {
		if transports.Results(len(msgs), err)[i].Err == nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.bad = append(m.bad, msgs[i].ID)
		} else if len(msgs) > 1 {
			m.mixed.Add(1)
		}
	}
	return err
}

func (m *meter) confirmed() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Join(m.bad, " ")
}

// parkAmongSoundRows relays a refused row, one behind it, and 30 batches of sound rows of their topic.
func parkAmongSoundRows(t *testing.T, s *service, to bus.Publisher, bad transports.Message, sound transports.TopicConfig, words string) *meter {
	t.Helper()
	msgs := []transports.Message{bad}
	for _, m := range append(notes(bad.Topic, 5, 30), note(bad.Topic, "bad", 2)) {
		m.Config = &sound
		msgs = append(msgs, m)
	}
	s.commit(msgs...)
	metered := &meter{to: to}
	s.relay(metered)
	status := s.await("only the refused key to wait", func(s outbox.Status) bool {
		return s.Pending == 2 && s.ParkedKeys == 1 || metered.mixed.Load() > 3
	})
	if n := metered.mixed.Load(); n > 3 {
		t.Fatalf("the refused row spoilt %d publishes of other keys", n)
	}
	if p := status.Parked[0]; p.Key != "bad" || p.ID != "bad1" || p.Behind != 1 || !strings.Contains(p.Error, words) {
		t.Fatalf("parked is %+v, want an error with %q", p, words)
	}
	return metered
}

func TestARowWhoseRouteRabbitMQRefusesParksItsKeyUntilTheRouteWorks(t *testing.T) {
	t.Parallel()
	for fault, words := range map[string]string{
		"missing exchange": "NOT_FOUND", "unroutable key": "no subscription", "forbidden exchange": "ACCESS_REFUSED", "forbidden key": "ACCESS_REFUSED",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			address := testenv.RabbitMQ(t)
			conn := got(amqp.Dial(address))(t)
			defer conn.Close()
			ch, topic := got(conn.Channel())(t), testenv.Name(t)
			queue := got(ch.QueueDeclare("", false, true, true, false, nil))(t).Name
			bind := func(to transports.TopicConfig) {
				must(t, ch.ExchangeDeclare(to.Exchange, "topic", false, true, false, false, nil))
				must(t, ch.QueueBind(queue, to.RoutingKey, to.Exchange, false, nil))
			}
			grant := func(kind, body string) {
				u := got(url.Parse(address))(t)
				err := servers.Manage(t.Context(), address, http.MethodPut, "/api/"+kind+u.Path+"/"+u.User.Username(), body)
				if errors.Is(err, servers.ErrNotLaunched) {
					servers.LeaveOut(t, "the broker's management API is not known")
				}
				must(t, err)
			}
			sound, bad := transports.TopicConfig{Exchange: topic + ".a", RoutingKey: "a"}, transports.TopicConfig{Exchange: topic + ".b", RoutingKey: "b"}
			bind(sound)
			mend := func() { bind(bad) }
			switch fault {
			case "unroutable key":
				bad.Exchange = sound.Exchange
			case "forbidden exchange":
				bind(bad)
				grant("permissions", `{"configure":".*","read":".*","write":"a$"}`)
				mend = func() { grant("permissions", `{"configure":".*","read":".*","write":".*"}`) }
			case "forbidden key":
				bad.Exchange = sound.Exchange
				bind(bad)
				grant("topic-permissions", `{"exchange":"`+bad.Exchange+`","read":".*","write":"^a$"}`)
				mend = func() { grant("topic-permissions", `{"exchange":"`+bad.Exchange+`","read":".*","write":".*"}`) }
			}
			s := newPlace(t, nativePgx).open(t, outbox.Options{})
			metered := parkAmongSoundRows(t, s, openBus(t, address), declared(note(topic, "bad", 1), bad), sound, words)
			mend()
			equal(t, "parked keys", s.awaitPending(0).ParkedKeys, 0)
			equal(t, "confirmed", metered.confirmed(), "bad1 bad2")
		})
	}
}

func TestARowWithAnExchangeParksItsKeyOnOtherBrokersUntilItIsDropped(t *testing.T) {
	t.Parallel()
	for name, url := range logBrokers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, bad := newPlace(t, nativePgx).open(t, outbox.Options{}), declared(note(testenv.Name(t), "bad", 1), transports.TopicConfig{Exchange: "x"})
			metered := parkAmongSoundRows(t, s, openBus(t, url(t)), bad, transports.TopicConfig{}, "RabbitMQ")
			equal(t, "dropped", got(s.Drop(t.Context(), outbox.Filter{Key: "bad"}))(t), 1)
			s.awaitPending(0)
			equal(t, "confirmed", metered.confirmed(), "bad2")
		})
	}
}

func TestARowThatSpoilsEachPublishIsFoundAndParkedAlone(t *testing.T) {
	t.Parallel()
	each(t, drivers, func(t *testing.T, p place) {
		s, broker := p.open(t, outbox.Options{PollInterval: time.Hour}), newSink(t)
		var mended atomic.Bool
		parkAmongSoundRows(t, s, bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
			if slices.ContainsFunc(msgs, isBad) && !mended.Load() {
				return errors.New("not this one")
			}
			return broker.Publish(ctx, msgs...)
		}), note("t", "bad", 1), transports.TopicConfig{}, "not this one")
		mended.Store(true)
		s.awaitPending(0)
		broker.judge(152, 0)
	})
}

func TestManyKeysParkedForOneExchangeAllFlowWhenItIsThere(t *testing.T) {
	t.Parallel()
	each(t, []string{nativePgx, sqlite}, func(t *testing.T, p place) {
		s, broker := p.open(t, rarely), newSink(t).refusing(func(transports.Message) error { return transports.ErrNotFound })
		msgs := notes("t", 350, 2)
		for i := range msgs {
			msgs[i] = declared(msgs[i], transports.TopicConfig{Exchange: "x"})
		}
		s.commit(msgs...)
		stop := s.relay(broker)
		status := s.await("every key to park", func(s outbox.Status) bool { return s.ParkedKeys == 350 })
		equal(t, "retrying", status.Parked[0].Retrying, true)
		stop()
		s.relay(broker.refusing(nil))
		equal(t, "parked keys", s.awaitPending(0).ParkedKeys, 0)
		broker.judge(700, 0)
	})
}

func TestAKeyKeepsItsOrderWhenItIsRetriedDuringTheRelaysOwnAttempt(t *testing.T) {
	t.Parallel()
	s, broker := newPlace(t, nativePgx).open(t, outbox.Options{}), newSink(t)
	held := newGate(broker)
	var mended atomic.Bool
	broker.refusing(func(m transports.Message) error {
		if isBad(m) {
			return transports.ErrNotFound
		}
		return nil
	})
	parkAmongSoundRows(t, s, bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
		if msgs[0].ID == "bad1" && mended.Load() {
			return held.Publish(ctx, msgs...)
		}
		return broker.Publish(ctx, msgs...)
	}), declared(note("t", "bad", 1), transports.TopicConfig{Exchange: "x"}), transports.TopicConfig{}, "not found")
	mended.Store(true)
	receive(t, held.entered)
	broker.refusing(nil) // no sooner, or an attempt that had just missed the gate would succeed
	equal(t, "retried", got(s.Retry(t.Context(), outbox.Filter{All: true}))(t), 1)
	s.commit(note("t", "other", 1))
	broker.await(151)
	held.open()
	s.awaitPending(0)
	broker.judge(153, 0)
}
