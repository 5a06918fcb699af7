package bus_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

var (
	errDeclined    = errors.New("card declined")
	errRateLimited = errors.New("rate limited")
	errGatewayDown = errors.New("gateway down")
)

type decliningGateway struct{}

func (decliningGateway) Charge(context.Context, string, Order) error { return errDeclined }

var gateway decliningGateway

func charge(ctx context.Context, m handler.Message[Order]) error {
	switch err := gateway.Charge(ctx, m.ID, m.Data); {
	case errors.Is(err, errDeclined):
		return handler.Permanent(err)
	case errors.Is(err, errRateLimited):
		return handler.RetryAfter(time.Minute, err)
	case errors.Is(err, errGatewayDown):
		return handler.Unavailable(err)
	default:
		return err
	}
}

// A subscription's dead letters are a topic too.
func ExampleTopic_Subscribe_deadLetters() {
	ctx, stop := context.WithCancel(context.Background())
	b, err := bus.Open(ctx, "memory://", &bus.Options{Logger: quiet})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	orders, dead := bus.Topic[Order]{Name: "orders"}, bus.Topic[[]byte]{Name: "payments.orders.dlq"}
	alert := func(_ context.Context, m handler.Message[[]byte]) error {
		fmt.Printf("%s: %s\n", m.Headers["lanebus-dead-error"], m.Data)
		stop()
		return nil
	}
	if err := errors.Join(
		orders.Subscribe(ctx, b, "payments", charge, nil),
		dead.Subscribe(ctx, b, "alerts", alert, nil),
		orders.Publish(ctx, b, Order{"c-1", "soup"}),
	); err != nil {
		log.Fatal(err)
	}
	if err := b.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: card declined: {"customer":"c-1","item":"soup"}
}

func ExamplePublishError() {
	ctx := context.Background()
	b, err := bus.Open(ctx, "memory://?mode=queue", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	err = bus.Topic[string]{Name: "unheard"}.Publish(ctx, b, "a", "b")
	if failure, ok := errors.AsType[*bus.PublishError](err); ok {
		for i, result := range failure.Results {
			fmt.Println(i, result.Fate) // bus.Stored, bus.Refused or bus.Unknown
		}
	}
	// Output:
	// 0 refused
	// 1 refused
}
