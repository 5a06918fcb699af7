package rabbitmq_test

import (
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

// The two hosts are separate brokers, so that they can differ in every way that nodes can.
func oneNodesRefusalLeadsToTheNextHost(t *testing.T, node *servers.RabbitMQCluster) {
	sound := testenv.RabbitMQ(t)
	servers.Rabbitmqctl(t, node.URL, "eval", "application:set_env(rabbit, connection_max, 3), application:set_env(rabbit, channel_max_per_node, 1).")
	picky, u := parse(t, node.URL).Host, parse(t, sound)
	alone := func(address string) string { return strings.Replace(address, u.Host, picky, 1) }
	passes := func(t *testing.T, address string) {
		t.Helper()
		transport := connect(t, strings.Replace(address, u.Host, picky+","+u.Host, 1), nil)
		sub := declared(t, transport, 1)
		must(t, transport.Publish(t.Context(), numbered(sub.Topic, 1)))
		awaitWaiting(t, connect(t, sound, nil), sub, 1)
	}

	stranger := otherUser(t, sound).String()
	t.Run("login", func(t *testing.T) {
		wantError(t, openError(t, alone(stranger), nil), nil, "refused the credentials")
		passes(t, stranger)
	})
	t.Run("virtual host", func(t *testing.T) {
		wantError(t, openError(t, alone(sound), nil), nil, "virtual host")
		passes(t, sound)
	})
	must(t, servers.Manage(t.Context(), node.URL, http.MethodPut, "/api/vhosts"+u.Path, ""))
	t.Run("channel limit", func(t *testing.T) {
		rawChannel(t, node.URL)
		passes(t, sound)
	})
	t.Run("connection limit", func(t *testing.T) {
		for range 4 {
			if conn, err := amqp.Dial(node.URL); err == nil {
				t.Cleanup(func() { conn.Close() })
			}
		}
		wantError(t, openError(t, alone(sound), nil), nil, picky, "node connection limit")
		passes(t, sound)
	})
}
