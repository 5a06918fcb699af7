//go:build chaos

package cli_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestAnAccountThatOnlyReadsAndWritesCanWorkAfterDeclare(t *testing.T) {
	t.Run("rabbitmq", func(t *testing.T) {
		broker := servers.RabbitMQ(t, &servers.Options{Secure: true})
		narrow := strings.Replace(broker.URL, servers.User+":", servers.NarrowUser+":", 1)
		workWithNarrowRights(t, broker.URL, testenv.Broker{URL: narrow + "?declare=false"})
	})
	t.Run("kafka", func(t *testing.T) {
		broker := servers.Kafka(t, &servers.Options{Secure: true})
		narrow := fmt.Sprintf("kafka://%s:%s@%s?auth_mechanism=scram-sha-256&declare=false", servers.NarrowUser, servers.Password, broker.PlainSASLHosts)
		workWithNarrowRights(t, broker.URL, testenv.Broker{URL: narrow, Log: true})
	})
}

func workWithNarrowRights(t *testing.T, adminURL string, narrow testenv.Broker) {
	const layout = "url: %s\ntopics: {orders: {partitions: 3, retention: 7d, subscriptions: {billing: {}}}}"
	s := site{shell{t: t, env: []string{"BUS_CONFIG=" + writeFile(t, "lanebus.yaml", fmt.Sprintf(layout, narrow.URL))}}, narrow, "orders"}
	s.fails("orders", "declare")
	s.ok("declare", "--url", adminURL)

	s.publish(3, "--id-field", "n")
	s.awaitWaiting("billing", 3)
	broken := s.join("billing", func(message) error { return handler.Permanent(errors.New("broken")) })
	testenv.Eventually(t, "dead letters", func() error {
		if n := broken.Stats()[0].DeadLettered; n < 3 {
			return fmt.Errorf("%d of 3", n)
		}
		return nil
	})
	must(t, broken.Close())

	_, stderr := s.expect(0, s.lanebus(s.dead("purge", "--yes", s.deadIDs("-n", "1")[0])...))
	equal(t, strings.Contains(stderr, "takes the right to delete"), s.Log)
	equal(t, s.ok(s.dead("redrive", "--yes")...), "2 dead letters redriven.\n")
	s.join("billing", nil).await(2)
	equal(t, s.deadIDs(), nil)
}
