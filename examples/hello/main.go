// Hello is the program on the first screen of the README.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	_ "github.com/lanebus/lanebus/transports/all"
)

type Order struct{ Customer, Item string }

var orders = bus.Topic[Order]{Name: "orders", Key: func(o Order) string { return o.Customer }}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	b, err := bus.Open(ctx, cmp.Or(os.Getenv("BUS_URL"), "memory://"), nil) // or amqp://…, kafka://…
	check(err)
	defer b.Close()
	check(orders.Subscribe(ctx, b, "kitchen", func(_ context.Context, m handler.Message[Order]) error {
		fmt.Println(m.Data.Customer, "ordered", m.Data.Item)
		return nil // an error would retry it, while other customers go on
	}, nil))
	check(orders.Publish(ctx, b, Order{"c-1", "soup"}, Order{"c-1", "coffee"}))
	check(b.Run(ctx)) // until Ctrl-C
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
