package watermill_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
	_ "github.com/lanebus/lanebus/transports/memory"
	"github.com/lanebus/lanebus/transports/watermill"
)

func ExampleNew() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	pubSub := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	transport, err := watermill.New(pubSub,
		func(transports.Subscription) (message.Subscriber, error) { return pubSub, nil },
		watermill.Backend{Confirms: true, History: true})
	if err != nil {
		log.Fatal(err)
	}
	b, err := bus.New(transport, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	orders := bus.Topic[string]{Name: "orders"}
	cook := func(_ context.Context, m handler.Message[string]) error {
		fmt.Println("cooking", m.Data)
		stop()
		return nil
	}
	if err := orders.Subscribe(ctx, b, "kitchen", cook, &bus.SubscribeOptions{Unordered: true}); err != nil {
		log.Fatal(err)
	}
	if err := orders.Publish(ctx, b, "soup"); err != nil {
		log.Fatal(err)
	}
	if err := b.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: cooking soup
}

func ExampleNewSubscriber() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b, err := bus.Open(ctx, "memory://", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		log.Fatal(err)
	}
	bill := func(order *message.Message) ([]*message.Message, error) {
		invoice := message.NewMessage("invoice-1", order.Payload)
		invoice.Metadata.Set("customer", order.Metadata.Get("customer"))
		return []*message.Message{invoice}, nil
	}

	publisher := watermill.NewPublisher(b, &watermill.PublisherOptions{
		Key: func(_ string, msg *message.Message) string { return msg.Metadata.Get("customer") },
	})
	subscriber := watermill.NewSubscriber(b, "billing", nil)
	defer subscriber.Close()
	router.AddHandler("bill", "orders", subscriber, "invoices", publisher, bill)

	router.AddConsumerHandler("print", "invoices", subscriber, func(invoice *message.Message) error {
		fmt.Printf("%s for %s: %s\n", invoice.UUID, invoice.Metadata.Get(transports.HeaderKey), invoice.Payload)
		stop()
		return nil
	})
	order := message.NewMessage("order-1", []byte("soup"))
	order.Metadata.Set("customer", "c-1")
	if err := publisher.Publish("orders", order); err != nil {
		log.Fatal(err)
	}
	if err := router.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: invoice-1 for c-1: soup
}

func ExampleMiddleware() {
	opts := &bus.SubscribeOptions{Middleware: []handler.Middleware{
		watermill.Middleware(middleware.Recoverer, middleware.Timeout(time.Minute)),
	}}

	h := opts.Middleware[0](func(ctx context.Context, _ handler.Message[[]byte]) error {
		_, limited := ctx.Deadline()
		fmt.Println("has a deadline:", limited)
		return nil
	})
	if err := h(context.Background(), handler.Message[[]byte]{}); err != nil {
		log.Fatal(err)
	}
	// Output: has a deadline: true
}
