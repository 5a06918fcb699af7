package release_test

import (
	"context"
	"errors"
	"os/exec"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	_ "github.com/lanebus/lanebus/transports/rabbitmq"
)

func TestReleasesSubscriptionKeepsItsExchangeAndRoutingKey(t *testing.T) {
	t.Parallel()
	url, made := testenv.RabbitMQ(t), bus.Topic[[]byte]{Name: testenv.Name(t), Exchange: "amq.topic", RoutingKey: "order.*"}
	program := testenv.BuildReleased(t, "./integration/release/subscribe")
	declare := exec.CommandContext(t.Context(), program, url, made.Name, made.Exchange, made.RoutingKey)
	if _, err := servers.Output(declare); err != nil {
		t.Fatal(err)
	}
	subscribe := func(topic bus.Topic[[]byte]) error {
		b, err := bus.Open(t.Context(), url, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		return topic.Subscribe(t.Context(), b, "billing", func(context.Context, handler.Message[[]byte]) error { return nil }, nil)
	}
	narrowed := made
	narrowed.RoutingKey = "order.paid"
	for _, changed := range []bus.Topic[[]byte]{narrowed, {Name: made.Name}} {
		if err := subscribe(changed); !errors.Is(err, bus.ErrMismatch) {
			t.Errorf("exchange %q and key %q: got %v, want a mismatch", changed.Exchange, changed.RoutingKey, err)
		}
	}
	if err := subscribe(made); err != nil {
		t.Error(err)
	}
}
