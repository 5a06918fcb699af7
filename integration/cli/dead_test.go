package cli_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

type letter struct {
	ID, Key, Error string
	Attempts       int
	Headers        map[string]string
	Data           struct{ N int }
}

func (s site) dead(verb string, flags ...string) []string {
	return append([]string{"dead", verb, s.topic, "billing"}, flags...)
}

func (s site) deadIDs(flags ...string) (ids []string) {
	s.t.Helper()
	for _, l := range objects[letter](s.shell, s.dead("list", flags...)...) {
		ids = append(ids, l.ID)
	}
	slices.Sort(ids)
	return ids
}

func TestARedriveReachesOnlyItsSubscription(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		s.declare("billing", "audit")
		s.publish(8, "--id-field", "n", "-H", "tenant=t-1")
		broken := s.join("billing", func(m message) error {
			if m.ID == "7" {
				return handler.Permanent(errors.New("bad card"))
			} else if m.ID < "4" {
				return handler.Permanent(errors.New("bank Timeout"))
			}
			return nil
		})
		testenv.Eventually(t, "dead letters", func() error {
			if stats := broken.Stats()[0]; stats.DeadLettered+stats.Handled < 8 {
				return fmt.Errorf("%+v", stats)
			}
			return nil
		})
		must(t, broken.Close())

		equal(t, s.deadIDs(), []string{"0", "1", "2", "3", "7"})
		equal(t, s.deadIDs("--key", "c-0"), []string{"0", "7"})
		equal(t, len(s.deadIDs("-n", "2")), 2)
		shown := objects[letter](s.shell, s.dead("show", "7")...)[0]
		equal(t, []any{shown.Key, shown.Attempts, shown.Headers, shown.Data.N, strings.Contains(shown.Error, "bad card")},
			[]any{"c-0", 1, map[string]string{"tenant": "t-1"}, 7, true})

		s.fails("5 dead letters", s.dead("purge")...)
		s.with("y\n").ok(s.dead("purge", "--id", "2")...)
		equal(t, s.with("y\n").ok(s.dead("redrive", "--error", "timeout")...), "3 dead letters redriven.\n")
		equal(t, s.deadIDs(), []string{"7"})
		s.awaitWaiting("billing", 3)

		var redriven []string
		for _, m := range s.join("billing", nil).await(3) {
			redriven = append(redriven, fmt.Sprint(m.ID, " ", m.Key, " ", m.Headers))
		}
		slices.Sort(redriven)
		equal(t, redriven, []string{"0 c-0 map[tenant:t-1]", "1 c-1 map[tenant:t-1]", "3 c-3 map[tenant:t-1]"})
		equal(t, s.lag("audit").Waiting, 8)
		audit := s.join("audit", nil)
		audit.await(8)
		s.awaitWaiting("audit", 0)
		equal(t, len(audit.await(8)), 8)
	})
}

func TestARedriveThatIsKilledHalfwayLosesNothing(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		const letters, size = 2000, 1000
		s.declare("billing")
		sub, transport := transports.Subscription{Topic: s.topic, Name: "billing"}, s.openBus().Transport()
		var planting errgroup.Group
		planting.SetLimit(64)
		for i := range letters {
			body := make([]byte, size)
			rand.Read(body) // so that compression cannot shrink the traffic
			planting.Go(func() error {
				return transport.DeadLetter(t.Context(), sub, transports.Message{Topic: sub.DeadLetters(), ID: fmt.Sprint(i), Key: fmt.Sprint(i % 50), Body: body})
			})
		}
		must(t, planting.Wait())

		link := proxy.New(t, s.URL)
		link.Delay(50 * time.Millisecond)
		redrive, err := servers.Spawn(s.lanebus(s.dead("redrive", "--yes", "--url", link.URL)...))
		must(t, err)
		for link.Sent() < letters*size/2 && redrive.Running() {
			time.Sleep(time.Millisecond)
		}
		link.BlackHole()
		redrive.Kill()
		link.Close()

		// RabbitMQ returns the letters of a dead connection once it has noticed.
		testenv.Eventually(t, "a redrive that is half done", func() error {
			listed, waiting := len(s.deadIDs()), s.lag("billing").Waiting
			if listed == 0 || waiting == 0 || listed+waiting < letters {
				return fmt.Errorf("of %d, %d are listed and %d redriven", letters, listed, waiting)
			}
			return nil
		})
		s.ok(s.dead("redrive", "--yes")...)
		equal(t, s.deadIDs(), nil)
		s.join("billing", nil).await(letters)
	})
}

// bury gives billing a dead letter for each key, which is also its ID and its body.
func (s site) bury(keys ...string) {
	s.t.Helper()
	sub, transport := transports.Subscription{Topic: s.topic, Name: "billing"}, s.openBus().Transport()
	for _, key := range keys {
		must(s.t, transport.DeadLetter(s.t.Context(), sub, transports.Message{Topic: sub.DeadLetters(), ID: key, Key: key, Body: []byte(key)}))
	}
}

func kafkaSite(t *testing.T) site {
	t.Parallel()
	return newSite(t, testenv.Broker{Name: "kafka", URL: testenv.Kafka(t), Log: true})
}

func TestGroupsThatShareANameKeepTheirLettersApart(t *testing.T) {
	s := kafkaSite(t)
	east, west := s.topic+"-east", s.topic+"-west"
	for _, group := range []string{east, west} {
		layout := fmt.Sprintf("topics: {%s: {subscriptions: {billing: {group_id: %s}}}}", s.topic, group)
		s.ok("declare", "--config", writeFile(t, "lanebus.yaml", layout))
		sub := transports.Subscription{Topic: s.topic, Name: "billing", GroupID: group}
		must(t, s.openBus().Transport().DeadLetter(t.Context(), sub, transports.Message{Topic: sub.DeadLetters(), ID: group}))
	}
	_, stderr := s.expect(0, s.lanebus(s.dead("purge", "--yes")...))
	if !strings.Contains(stderr, "another group") || !strings.Contains(stderr, west) {
		t.Errorf("with no group named it said %q", stderr)
	}
	stdout, _ := s.expect(0, s.lanebus(s.dead("redrive", "--yes", "--group", east)...))
	equal(t, stdout, "1 dead letter redriven.\n")
	equal(t, s.deadIDs("--group", west), []string{west})
}

// oldestLetter returns the first body that another client can read in billing's dead letters.
func (s site) oldestLetter() string {
	s.t.Helper()
	return objects[struct{ Text string }](s.shell, "tail", "billing."+s.topic+".dlq", "--from", "earliest", "-n", "1")[0].Text
}

func TestAPurgeSaysWhenKafkaStillHoldsTheData(t *testing.T) {
	s := kafkaSite(t)
	s.declare("billing")
	s.bury("ann", "bob", "cat")
	_, stderr := s.expect(0, s.lanebus(s.dead("purge", "--key", "bob", "--yes")...))
	if !strings.Contains(stderr, "stays on the broker") {
		t.Errorf("it said %q", stderr)
	}
	_, stderr = s.expect(0, s.lanebus(s.dead("purge", "--key", "ann", "--yes")...))
	equal(t, []string{stderr, s.oldestLetter()}, []string{"", "cat"})
}

func TestRunningAKilledPurgeAgainErasesTheData(t *testing.T) {
	s := kafkaSite(t)
	s.declare("billing")
	s.bury("ann", "bob")
	// All that a purge of ann does before it erases.
	must(t, servers.WithKafka(s.URL, func(client *kgo.Client) error {
		return client.ProduceSync(t.Context(), &kgo.Record{
			Topic: "billing." + s.topic + ".dlq", Value: []byte(`{"removed":[[0,1]]}`),
			Headers: []kgo.RecordHeader{{Key: "lanebus-marks", Value: []byte("1")}},
		}).FirstErr()
	}))
	s.ok(s.dead("purge", "--key", "ann")...)
	equal(t, []any{s.deadIDs(), s.oldestLetter()}, []any{[]string{"bob"}, "bob"})
}
