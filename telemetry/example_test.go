package telemetry_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/telemetry"
	_ "github.com/lanebus/lanebus/transports/memory"
)

func Example() {
	traces := sdktrace.NewTracerProvider()
	ctx, request := traces.Tracer("shop").Start(context.Background(), "POST /orders")
	defer request.End()
	orders := bus.Topic[string]{Name: "orders"}

	tel, err := telemetry.New(&telemetry.Options{TracerProvider: traces})
	if err != nil {
		log.Fatal(err)
	}
	b, err := bus.Open(ctx, "memory://", &bus.Options{Middleware: []handler.Middleware{tel.Middleware}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	err = orders.Publish(ctx, tel.Publisher(b), "order 1") // or tel.Publisher(box.Tx(tx))
	if err != nil {
		log.Fatal(err)
	}

	running, stop := context.WithCancel(context.Background())
	defer stop()
	err = orders.Subscribe(ctx, b, "billing", func(ctx context.Context, _ handler.Message[string]) error {
		fmt.Println("same trace:", trace.SpanContextFromContext(ctx).TraceID() == request.SpanContext().TraceID())
		stop()
		return nil
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := b.Run(running); err != nil {
		log.Fatal(err)
	}
	// Output: same trace: true
}
