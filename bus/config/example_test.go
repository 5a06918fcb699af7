package config_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/config"
	"github.com/lanebus/lanebus/handler"
)

func ExampleLoad() {
	ctx := context.Background()
	orders := bus.Topic[string]{Name: "orders"}
	bill := func(context.Context, handler.Message[string]) error { return nil }

	cfg, err := config.Load("lanebus.yaml")
	if err != nil {
		log.Fatal(err)
	}
	b, err := cfg.Open(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	if err := orders.Subscribe(ctx, b, "billing", bill, nil); err != nil {
		log.Fatal(err)
	}
	if err := cfg.CheckUsed(); err != nil {
		log.Fatal(err)
	}
	if err := b.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleParse() {
	file := `
url: amqp://app:secret@rabbit/
topics:
  orders:
    subscriptions:
      billing:
        listner_count: 32
        timeout: 30
`
	_, err := config.Parse("lanebus.yaml", []byte(file), nil)
	fmt.Println(err)
	// Output:
	// config: lanebus.yaml:7:9: unknown key "listner_count"; did you mean listener_count?
	// config: lanebus.yaml:8:9: timeout is "30", want a duration with its unit, such as 500ms, 30s, 1h30m or 7d
}
