// Command member subscribes as "sub" to a topic, and prints each message's ID until
// it has handled one called "last". It is built against the release.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	_ "github.com/lanebus/lanebus/transports/kafka"
)

func main() {
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(url, topic string) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b, err := bus.Open(ctx, url, nil)
	if err != nil {
		return err
	}
	err = bus.Topic[[]byte]{Name: topic}.Subscribe(ctx, b, "sub", func(_ context.Context, m handler.Message[[]byte]) error {
		if fmt.Println(m.ID); m.ID == "last" {
			stop()
		}
		return nil
	}, nil)
	if err == nil {
		err = b.Run(ctx)
	}
	return errors.Join(err, b.Close())
}
