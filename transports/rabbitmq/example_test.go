package rabbitmq_test

import (
	"context"
	"fmt"
	"log"
	"os"

	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

func ExampleOpen() {
	ctx := context.Background()
	transport, err := rabbitmq.Open(ctx, os.Getenv("BUS_URL"), &rabbitmq.Options{
		ClientName: "billing",
		Marshaler:  watermillamqp.DefaultMarshaler{MessageUUIDHeaderKey: "message-id"},
		Configure:  func(c *amqp.Config) { c.Properties["team"] = "payments" },
	})
	if err != nil {
		log.Fatal(err)
	}
	b, err := bus.New(transport, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
}

func ExampleOpen_badURL() {
	_, err := rabbitmq.Open(context.Background(), "amqp://billing:secret@rabbit.invalid?prefetch=lots", nil)
	fmt.Println(err)
	// Output: rabbitmq: URL parameter prefetch is "lots", want a whole number from 1 to 65535
}
