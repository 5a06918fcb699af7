package events_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/events"
	"github.com/lanebus/lanebus/handler"
	_ "github.com/lanebus/lanebus/transports/memory"
)

type OrderPlaced struct {
	Order    string `json:"order"`
	Cents    int    `json:"cents"`
	Currency string `json:"currency"`
}

type OrderPaid struct {
	Order string `json:"order"`
}

func (e OrderPlaced) OrderID() string { return e.Order }
func (e OrderPaid) OrderID() string   { return e.Order }

type OrderEvent interface{ OrderID() string }

var (
	Placed = events.Type[OrderPlaced]{Name: "sales.order.OrderPlaced"}
	Paid   = events.Type[OrderPaid]{Name: "sales.order.OrderPaid"}

	Orders = bus.Topic[OrderEvent]{
		Name:  "sales.orders",
		Key:   OrderEvent.OrderID,
		Codec: events.Union[OrderEvent](Placed, Paid),
	}
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b, err := bus.Open(ctx, "memory://", &bus.Options{Source: "/sales"})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	reserve := func(_ context.Context, m handler.Message[OrderPlaced]) error {
		fmt.Println(m.Source, m.Type, m.Data.Cents)
		return nil
	}
	ship := func(_ context.Context, m handler.Message[OrderPaid]) error {
		fmt.Println(m.Source, m.Type, m.Data.Order)
		stop()
		return nil
	}
	err = events.Subscribe(ctx, b, Orders, "warehouse", events.Router{
		Routes: []events.Route{events.On(Placed, reserve), events.On(Paid, ship)},
		Other:  events.SkipUnknown,
	}, nil)
	if err != nil {
		log.Fatal(err)
	}

	err = Orders.Publish(ctx, b, OrderPlaced{Order: "o-1", Cents: 950}, OrderPaid{Order: "o-1"})
	if err != nil {
		log.Fatal(err)
	}
	if err := b.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// /sales sales.order.OrderPlaced 950
	// /sales sales.order.OrderPaid o-1
}

type placedV1 struct {
	Order string `json:"order"`
	Euros int    `json:"euros"`
}

type placedV2 struct {
	Order string `json:"order"`
	Cents int    `json:"cents"`
}

func ExampleUpcast() {
	v1 := events.Type[placedV1]{Version: 1}
	v2 := events.Type[placedV2]{
		Version: 2,
		Older: events.Upcast(v1, func(e placedV1) (placedV2, error) {
			return placedV2{Order: e.Order, Cents: e.Euros * 100}, nil
		}),
	}
	placed := events.Type[OrderPlaced]{
		Name:    "sales.order.OrderPlaced",
		Version: 3,
		Older: events.Upcast(v2, func(e placedV2) (OrderPlaced, error) {
			return OrderPlaced{Order: e.Order, Cents: e.Cents, Currency: "EUR"}, nil
		}),
	}

	fmt.Println(placed.Decode(handler.Meta{SchemaVersion: 1}, []byte(`{"order":"o-1","euros":9}`)))
	_, err := placed.Decode(handler.Meta{SchemaVersion: 4}, []byte(`{"order":"o-2"}`))
	fmt.Println(err)
	// Output:
	// {o-1 900 EUR} <nil>
	// events: "sales.order.OrderPlaced" has schema version 4, and this consumer knows up to 3: upgrade it, then redrive
}
