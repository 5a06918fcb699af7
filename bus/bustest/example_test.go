package bustest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
)

type (
	Order   struct{ Cents int }
	Invoice struct{ Cents int }
)

var (
	orders   = bus.Topic[Order]{Name: "orders"}
	invoices = bus.Topic[Invoice]{Name: "invoices"}
)

// subscribeBilling stands for the code under test.
func subscribeBilling(ctx context.Context, b *bus.Bus) error {
	return orders.Subscribe(ctx, b, "billing", func(ctx context.Context, m handler.Message[Order]) error {
		if m.Data.Cents < 0 {
			return errors.New("the amount is negative")
		}
		return invoices.Publish(ctx, b, Invoice(m.Data))
	}, &bus.SubscribeOptions{Middleware: []handler.Middleware{idempotency.Middleware(&idempotency.Memory{}, nil)}})
}

func TestAnOrderIsInvoicedOnce(t *testing.T) {
	b := bustest.New(t, &bustest.Options{Twice: true})
	if err := subscribeBilling(t.Context(), b.Bus); err != nil {
		t.Fatal(err)
	}
	if err := orders.Publish(t.Context(), b, Order{Cents: 1999}, Order{Cents: -1}); err != nil {
		t.Fatal(err)
	}
	if got := bustest.Published(b, invoices); len(got) != 1 || got[0].Data.Cents != 1999 {
		t.Errorf("invoices: %+v", got)
	}
	if dead := bustest.DeadLettered(b, orders); len(dead) != 1 || dead[0].Error != "the amount is negative" {
		t.Errorf("dead letters: %+v", dead)
	}
}

func ExamplePublished() {
	var t *testing.T // the test's own

	b := bustest.New(t, nil)
	if err := orders.Publish(t.Context(), b, Order{Cents: 1999}); err != nil {
		t.Fatal(err)
	}
	for _, m := range bustest.Published(b, orders) {
		t.Log(m.ID, m.Data.Cents)
	}
}
