package idempotency_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
)

func ExampleMiddleware() {
	inbox := &idempotency.Memory{} // in production, one from pgxinbox or sqlinbox
	opts := &bus.SubscribeOptions{
		Middleware: []handler.Middleware{idempotency.Middleware(inbox, nil)},
	}

	send := opts.Middleware[0](func(_ context.Context, m handler.Message[[]byte]) error {
		if m.Attempt == 1 {
			return errors.New("the mail server is busy")
		}
		fmt.Println("sent", m.ID)
		return nil
	})
	for attempt := 1; attempt <= 3; attempt++ {
		fmt.Println(send(context.Background(), handler.Message[[]byte]{Meta: handler.Meta{ID: "receipt-7", Attempt: attempt}}))
	}
	// Output:
	// the mail server is busy
	// sent receipt-7
	// <nil>
	// <nil>
}

func ExampleTransactional() {
	charge := idempotency.Transactional(&idempotency.Memory{}, func(_ context.Context, _ struct{}, m handler.Message[int]) error {
		fmt.Println("charged", m.Data, "for", m.ID)
		return nil
	}, &idempotency.Options{
		OnDuplicate: func(_ context.Context, m handler.Meta) { fmt.Println("skipped", m.ID) },
	})

	// Two messages, one payment.
	for _, id := range []string{"first-click", "second-click"} {
		meta := handler.Meta{ID: id, Headers: map[string]string{idempotency.Header: "payment-42"}}
		if err := charge(context.Background(), handler.Message[int]{Meta: meta, Data: 950}); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// charged 950 for first-click
	// skipped second-click
}
