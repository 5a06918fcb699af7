// Command subscribe creates subscription "billing" on RabbitMQ, and exits. Tests
// build it against the release. Its arguments are URL, TOPIC, EXCHANGE and KEY.
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	_ "github.com/lanebus/lanebus/transports/rabbitmq"
)

func main() {
	ctx := context.Background()
	b, err := bus.Open(ctx, os.Args[1], nil)
	if err != nil {
		log.Fatal(err)
	}
	topic := bus.Topic[[]byte]{Name: os.Args[2], Partitions: 1, Exchange: os.Args[3], RoutingKey: os.Args[4]}
	err = topic.Subscribe(ctx, b, "billing", func(context.Context, handler.Message[[]byte]) error { return nil }, nil)
	if err := errors.Join(err, b.Close()); err != nil {
		log.Fatal(err)
	}
}
