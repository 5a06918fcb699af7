package cli_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	busadmin "github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

// rights are a RabbitMQ user's, as patterns.
type rights struct{ configure, read, write string }

// as returns the site as a new user sees it, who has only these rights and declares nothing.
func (s site) as(r rights) site {
	s.t.Helper()
	address, err := url.Parse(s.URL)
	must(s.t, err)
	user, admin := testenv.Name(s.t), s.URL
	err = servers.Manage(s.t.Context(), admin, http.MethodPut, "/api/users/"+user, fmt.Sprintf(`{"password": %q, "tags": ""}`, servers.Password))
	if errors.Is(err, servers.ErrNotLaunched) {
		servers.LeaveOut(s.t, "RabbitMQ's management API is not known")
	}
	must(s.t, err)
	s.t.Cleanup(func() { _ = servers.Manage(context.Background(), admin, http.MethodDelete, "/api/users/"+user, "") })
	must(s.t, servers.Manage(s.t.Context(), admin, http.MethodPut, "/api/permissions"+address.Path+"/"+user,
		fmt.Sprintf(`{"configure": "^(%s)$", "read": "^(%s)$", "write": "^(%s)$"}`, r.configure, r.read, r.write)))
	address.User, address.RawQuery = url.UserPassword(user, servers.Password), "declare=false"
	s.URL = address.String()
	s.env = []string{"BUS_URL=" + s.URL}
	return s
}

func TestEachRabbitMQTaskWorksWithItsDocumentedRights(t *testing.T) {
	t.Parallel()
	admin := newSite(t, testenv.Broker{URL: testenv.RabbitMQ(t)})
	admin.topic = "orders"
	const all, own, tail = "orders|orders:subscribed|billing.orders.*", "billing.orders:.*|billing.orders.dlq", "orders:tail.*"
	declarer := admin.as(rights{all, all, all + "|lanebus:v1:.*"})
	publisher, consumer := admin.as(rights{write: "orders"}), admin.as(rights{read: own, write: own})
	reader, redriver := admin.as(rights{read: own}), admin.as(rights{read: own, write: "amq.default"})
	tailer := admin.as(rights{tail, tail + "|orders|orders:subscribed", tail})

	declarer.ok("declare", "orders")
	tailer.fails("start a subscriber first", "tail", "orders")
	declarer.declare("billing")
	next, interrupt := tailer.watch(true, "tail", "orders")
	publisher.publish(1)
	next()
	interrupt()
	enough, unchecked := errors.New("enough"), admin.as(rights{tail, tail + "|orders", tail}).openBus()
	err := busadmin.Tail(t.Context(), unchecked, "orders", func(message) error { return enough }, &busadmin.TailOptions{Ready: func() { publisher.publish(1) }})
	if !errors.Is(err, enough) {
		t.Fatalf("a tail with no right on orders:subscribed: %v", err)
	}
	reader.awaitWaiting("billing", 2)

	broken := consumer.join("billing", func(message) error { return handler.Permanent(errors.New("broken")) })
	testenv.Eventually(t, "dead letters", func() error {
		if n := broken.Stats()[0].DeadLettered; n < 2 {
			return fmt.Errorf("%d of 2", n)
		}
		return broken.Health(t.Context())
	})
	must(t, broken.Close())
	ids := reader.deadIDs()
	reader.ok(reader.dead("show", "--id", ids[0])...)
	reader.ok(reader.dead("purge", "--yes", ids[0])...)
	equal(t, strings.HasPrefix(redriver.ok(redriver.dead("redrive", "--yes")...), "1 dead letter"), true)
	member := consumer.join("billing", nil)
	member.await(1)

	// The consumer has no right on the topic, and yet notices that it is gone.
	conn, err := amqp.Dial(admin.URL)
	must(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	must(t, err)
	must(t, ch.ExchangeDelete("orders", false, false))
	testenv.Eventually(t, "Health to name the topic", func() error {
		if err := member.Health(t.Context()); !errors.Is(err, transports.ErrNotFound) || !strings.Contains(err.Error(), `exchange "orders"`) {
			return fmt.Errorf("it is %w", err)
		}
		return nil
	})

	// Nor has it one on an exchange that the topic names.
	foreign := bus.Topic[[]byte]{Name: "refunds", Partitions: 1, Exchange: "amq.topic", RoutingKey: "refund.*"}
	ignore := func(context.Context, message) error { return nil }
	must(t, foreign.Subscribe(t.Context(), admin.openBus(), "billing", ignore, nil))
	must(t, foreign.Subscribe(t.Context(), admin.as(rights{read: "billing.refunds.*", write: "billing.refunds.*"}).openBus(), "billing", ignore, nil))
}
