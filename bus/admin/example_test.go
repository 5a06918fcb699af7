package admin_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
)

// backlog returns a bus on which three orders wait for billing.
func backlog(ctx context.Context) *bus.Bus {
	b, err := bus.Open(ctx, "memory://", nil)
	if err != nil {
		log.Fatal(err)
	}
	orders := bus.Topic[int]{Name: "orders"}
	if err := orders.Subscribe(ctx, b, "billing", func(context.Context, handler.Message[int]) error { return nil }, nil); err != nil {
		log.Fatal(err)
	}
	if err := orders.Publish(ctx, b, 1, 2, 3); err != nil {
		log.Fatal(err)
	}
	return b
}

func ExampleLags() {
	ctx := context.Background()
	b := backlog(ctx)
	defer b.Close()

	lags, err := admin.Lags(ctx, b)
	if err != nil {
		log.Fatal(err)
	}
	for _, lag := range lags {
		fmt.Println(lag.Subscription, "has", lag.Waiting, "waiting")
		if age, known := lag.Age(); known && age > time.Minute {
			fmt.Println("held up by", lag.Local.HeldKeys)
		}
	}
	// Output: billing has 3 waiting
}

func ExamplePlanRewind() {
	ctx := context.Background()
	b := backlog(ctx)
	defer b.Close()

	billing := admin.Subscription{Topic: "orders", Name: "billing"}
	plan, err := admin.PlanRewind(ctx, b, billing, admin.Target{Start: bus.Latest})
	if err != nil {
		log.Fatal(err)
	}
	replayed, skipped := plan.Distance()
	fmt.Println("replays", replayed, "and skips", skipped)
	if err := plan.Apply(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: replays 0 and skips 3
}

func ExampleRedrive() {
	ctx := context.Background()
	b := backlog(ctx)
	defer b.Close()

	billing := admin.Subscription{Topic: "orders", Name: "billing"}
	timeouts := &admin.Filter{Error: "timeout"}
	for letter, err := range admin.DeadLetters(ctx, b, billing, timeouts) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(letter.ID, letter.Key, letter.Error)
	}
	n, err := admin.Redrive(ctx, b, billing, timeouts)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("redrove", n)
	// Output: redrove 0
}
