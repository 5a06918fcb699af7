package kafka_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"os"

	"github.com/IBM/sarama"
	watermillkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports/kafka"
)

func ExampleOpen() {
	ctx := context.Background()
	fetchToken := func(context.Context) (string, error) { return os.Getenv("KAFKA_TOKEN"), nil }

	transport, err := kafka.Open(ctx, "kafka://k1:9093,k2:9093", &kafka.Options{
		TLS:        &tls.Config{MinVersion: tls.VersionTLS13},
		OAuthToken: fetchToken,
		Marshaler:  watermillkafka.DefaultMarshaler{},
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

// A hook that would undo a promise is refused before anything connects.
func ExampleOptions_configure() {
	_, err := kafka.Open(context.Background(), "kafka://localhost", &kafka.Options{
		Configure: func(c *sarama.Config) { c.Producer.RequiredAcks = sarama.NoResponse },
	})
	fmt.Println(err)
	// Output: kafka: the Configure hook changes Producer.RequiredAcks, which the transport decides: unsupported operation
}
