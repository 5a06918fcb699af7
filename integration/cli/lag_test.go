package cli_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestLagIsSeenFromOutsideWithNoMemberRunning(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		s.declare("billing", "audit")
		s.publish(30)
		s.awaitWaiting("billing", 30)
		if age := s.lag("billing").Age; (age != nil) != s.Log || age != nil && *age <= 0 {
			t.Errorf("the age is %v", age)
		}
		equal(t, strings.Contains(s.ok("lag", s.topic, "billing"), "unknown"), !s.Log)

		next, interrupt := s.watch(false, "lag", s.topic, "billing", "--json", "--watch", "--interval", "100ms")
		equal(t, strings.Contains(next(), `"billing","waiting":30,`), true)
		billing := s.join("billing", nil)
		billing.await(30)
		must(t, billing.Close())
		for line := next(); !strings.Contains(line, `"billing","waiting":0,`); {
			line = next()
		}
		interrupt()

		if s.Log {
			whole := s.lag()
			equal(t, fmt.Sprint(whole.Waiting, whole.Groups), "30 [{audit} {billing}]")
		} else {
			s.fails("name one", "lag", s.topic)
		}
	})
}

func TestAMemberKnowsTheCountAndAgeOfWhatItHolds(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		s.declare("billing")
		s.publish(30)
		billing := s.join("billing", func(message) error { return handler.RetryAfter(time.Hour, errors.New("stuck")) })
		testenv.Eventually(t, "the member's own view", func() error {
			lag, err := admin.LagOf(t.Context(), billing.Bus, admin.Subscription{Topic: s.topic, Name: "billing"})
			if age, known := lag.Age(); err == nil && (lag.Waiting != 30 || lag.Local.InFlight != 30 || lag.Partial || !known || age <= 0) {
				return fmt.Errorf("%+v, age %v, known %v", lag, age, known)
			}
			return err
		})
		outside := s.lag("billing")
		equal(t, []any{outside.Members, outside.Partial, outside.Age != nil}, []any{1, !s.Log, s.Log})
		equal(t, strings.Contains(s.ok("lag", s.topic, "billing"), "total      0+"), !s.Log)
	})
}

func TestRewindReplaysALogAndIsRefusedByRabbitMQ(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		s.declare("billing", "audit")
		rewind := func(to string, flags ...string) []string {
			return append([]string{"rewind", s.topic, "billing", "--to", to}, flags...)
		}
		if !s.Log {
			s.fails("history", rewind("earliest", "--yes")...)
			return
		}
		s.publish(20)
		between := time.Now().Add(time.Millisecond).Format(time.RFC3339Nano)
		billing := s.join("billing", nil)
		billing.await(20)
		s.publish(10)
		billing.await(30)
		s.fails("active members", rewind("earliest", "--yes")...)
		must(t, billing.Close())

		s.with("n\n").fails("inbox record", rewind("earliest")...)
		s.ok(rewind("earliest", "--dry-run")...)
		equal(t, s.lag("billing").Waiting, 0)
		for _, step := range []struct {
			to      string
			waiting int
		}{{"earliest", 30}, {"latest", 0}, {"1d", 30}, {"latest", 0}, {"0=0,1=0", 30}, {between, 10}} {
			s.with("y\n").ok(rewind(step.to)...)
			equal(t, s.lag("billing").Waiting, step.waiting)
		}
		s.fails("offset 999", rewind("0=999", "--yes")...)

		billing = s.join("billing", nil)
		s.awaitWaiting("billing", 0)
		equal(t, []int{len(billing.await(10)), s.lag("audit").Waiting}, []int{10, 30})
	})
}
