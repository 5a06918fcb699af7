package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"golang.org/x/time/rate"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/middleware"
	_ "github.com/lanebus/lanebus/transports/memory"
)

type Payment struct {
	Account string
	Cents   int
}

var payments = bus.Topic[Payment]{Name: "payments", Key: func(p Payment) string { return p.Account }}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	url := "memory://"
	charge := func(_ context.Context, m handler.Message[Payment]) error {
		fmt.Println("charged", m.Data.Account)
		stop()
		return nil
	}

	b, err := bus.Open(ctx, url, &bus.Options{
		Middleware: []handler.Middleware{middleware.Logging(nil)}, // every subscription
	})
	check(err)
	defer b.Close()

	err = payments.Subscribe(ctx, b, "charge", charge, &bus.SubscribeOptions{
		Middleware: []handler.Middleware{ // this one alone
			middleware.Filter(func(m handler.Message[[]byte]) bool { return m.Key != "test-account" }),
			middleware.CircuitBreaker(&middleware.BreakerOptions{Name: "bank"}),
			middleware.RateLimit(rate.NewLimiter(50, 10)),
		},
	})
	check(err)

	check(payments.Publish(ctx, b, Payment{"test-account", 1}, Payment{"a-17", 1999}))
	check(b.Run(ctx))
	// Output: charged a-17
}

func ExampleValidatePublisher() {
	ctx := context.Background()
	b, err := bus.Open(ctx, "memory://", nil)
	check(err)
	defer b.Close()

	positive := middleware.RuleFor(payments, func(p Payment) error {
		if p.Cents <= 0 {
			return fmt.Errorf("cents is %d, want more than 0", p.Cents)
		}
		return nil
	})
	err = payments.Publish(ctx, middleware.ValidatePublisher(b, positive), Payment{"a-17", -5})

	fmt.Println(errors.Is(err, bus.ErrInvalid))
	fmt.Println(err)
	// Output:
	// true
	// middleware: publish to "payments": refused: invalid: cents is -5, want more than 0
}

func Example_batchHandler() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b, err := bus.Open(ctx, "memory://", nil)
	check(err)
	defer b.Close()
	check(payments.Publish(ctx, b, Payment{"a-17", 100}, Payment{"a-17", 200}))
	inserted := 0
	insertAll := func(_ context.Context, msgs []handler.Message[Payment]) error {
		if inserted += len(msgs); inserted == 2 {
			stop()
		}
		return nil
	}

	err = payments.SubscribeBatch(ctx, b, "warehouse", func(ctx context.Context, msgs []handler.Message[Payment]) error {
		return insertAll(ctx, msgs) // one transaction: all or nothing
	}, bus.Batch{Size: 500, Wait: 100 * time.Millisecond}, nil)
	check(err)

	check(b.Run(ctx))
	fmt.Println("inserted", inserted)
	// Output: inserted 2
}
