package bus_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	_ "github.com/lanebus/lanebus/transports/memory"
)

type Order struct {
	Customer string `json:"customer"`
	Item     string `json:"item"`
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	b, err := bus.Open(ctx, "memory://", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	orders := bus.Topic[Order]{Name: "orders", Key: func(o Order) string { return o.Customer }}
	err = orders.Subscribe(ctx, b, "kitchen", func(_ context.Context, m handler.Message[Order]) error {
		fmt.Println(m.Key, "ordered", m.Data.Item)
		if m.Data.Item == "coffee" {
			stop()
		}
		return nil
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := orders.Publish(ctx, b, Order{"c-1", "soup"}, Order{"c-1", "cake"}, Order{"c-1", "coffee"}); err != nil {
		log.Fatal(err)
	}
	if err := b.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// c-1 ordered soup
	// c-1 ordered cake
	// c-1 ordered coffee
}
