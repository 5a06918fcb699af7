package bustest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/store"
)

// subscribeInvoicing stands for the code under test.
func subscribeInvoicing(ctx context.Context, b *bus.Bus, db *store.Store[pgx.Tx]) error {
	invoice := func(ctx context.Context, tx pgx.Tx, m handler.Message[Order]) error {
		if err := invoices.Publish(ctx, db.Tx(tx), Invoice(m.Data)); err != nil {
			return err
		}
		if m.Data.Cents < 0 {
			return errors.New("the amount is negative")
		}
		return nil
	}
	return orders.Subscribe(ctx, b, "invoicing", idempotency.Transactional(db, invoice, nil), nil)
}

func TestOnlyACommittedInvoiceIsSent(t *testing.T) {
	b := bustest.New(t, &bustest.Options{Twice: true})
	db := bustest.Store[pgx.Tx](b, nil)
	if err := subscribeInvoicing(t.Context(), b.Bus, db); err != nil {
		t.Fatal(err)
	}
	if err := orders.Publish(t.Context(), b, Order{Cents: 1999}, Order{Cents: -1}); err != nil {
		t.Fatal(err)
	}
	if got := bustest.Published(b, invoices); len(got) != 1 || got[0].Data.Cents != 1999 {
		t.Errorf("invoices: %+v", got)
	}
}

func invoiced(b *bustest.Bus) (cents []int) {
	for _, m := range bustest.Published(b, invoices) {
		cents = append(cents, m.Data.Cents)
	}
	slices.Sort(cents)
	return cents
}

func TestNilTransactionsThatOverlapStayApart(t *testing.T) {
	t.Parallel()
	b := bustest.New(t, nil)
	db := bustest.Store[*sql.Tx](b, nil)
	var begun, written sync.WaitGroup
	begun.Add(4)
	written.Add(4)
	h := idempotency.Transactional(db, func(ctx context.Context, tx *sql.Tx, m handler.Message[Order]) error {
		begun.Done()
		begun.Wait()
		err := invoices.Publish(ctx, db.Tx(tx), Invoice(m.Data))
		written.Done()
		if written.Wait(); m.Data.Cents%2 == 0 {
			return handler.Permanent(errors.New("even"))
		}
		return err
	}, nil)
	keyed := bus.Topic[Order]{Name: "orders", Key: func(o Order) string { return fmt.Sprint(o.Cents) }}
	err := errors.Join(
		keyed.Subscribe(t.Context(), b.Bus, "invoicing", h, &bus.SubscribeOptions{ListenerCount: 4, Parking: db}),
		keyed.Publish(t.Context(), b, Order{1}, Order{2}, Order{3}, Order{4}))
	if got := invoiced(b); err != nil || !slices.Equal(got, []int{1, 3}) {
		t.Errorf("invoiced %v: %v", got, err)
	}
}

type mockTx struct {
	pgx.Tx
	commitErr error
	ended     string
}

func (m *mockTx) Commit(context.Context) error   { m.ended += "commit"; return m.commitErr }
func (m *mockTx) Rollback(context.Context) error { m.ended += "rollback"; return nil }

func TestMockTransactionsEndAsTheirWorkDoes(t *testing.T) {
	t.Parallel()
	b, failure := bustest.New(t, nil), errors.New("no")
	var mock *mockTx
	db := bustest.Store(b, func(context.Context) (pgx.Tx, error) { return mock, nil })
	for i, c := range []struct {
		commitErr error
		work      func() error
		want      string
	}{
		{nil, func() error { return failure }, "rollback"},
		{nil, func() error { panic(failure) }, "rollback"},
		{failure, func() error { return nil }, "commit"},
		{nil, func() error { return nil }, "commit"},
		{nil, func() error { return nil }, ""}, // a repeat
	} {
		mock = &mockTx{commitErr: c.commitErr}
		func() {
			defer func() { _ = recover() }()
			_ = db.Once(t.Context(), "key", func(tx pgx.Tx) error {
				return errors.Join(invoices.Publish(context.Background(), db.Tx(tx), Invoice{i}), c.work())
			})
		}()
		if mock.ended != c.want {
			t.Errorf("transaction %d ended with %q, want %q", i, mock.ended, c.want)
		}
	}
	if got := invoiced(b); !slices.Equal(got, []int{3}) {
		t.Errorf("invoiced %v", got)
	}
	if err := invoices.Publish(t.Context(), db.Tx(mock), Invoice{}); err == nil || !strings.Contains(err.Error(), "Once") {
		t.Errorf("outside a transaction: %v", err)
	}
}

func TestStoreSchedulesCancelsAndRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, b := t.Context(), bustest.New(t, nil)
		db := bustest.Store[*sql.Tx](b, nil)
		err := db.Once(ctx, "", func(tx *sql.Tx) (err error) {
			for n := 1; n <= 3; n++ {
				m := handler.Message[Invoice]{Meta: handler.Meta{ID: fmt.Sprint(n)}, Data: Invoice{n}}
				err = errors.Join(err, invoices.PublishMessages(ctx, db.Tx(tx).After(time.Duration(n)*time.Hour), m))
			}
			if err := (bus.Topic[Invoice]{Name: "no good"}).Publish(ctx, db.Tx(tx), Invoice{}); !errors.Is(err, bus.ErrInvalid) {
				t.Errorf("a bad topic: %v", err)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		for id, result := range map[string]error{"1": errors.New("rolled back"), "2": nil} {
			_ = db.Once(ctx, "", func(tx *sql.Tx) error {
				if n, err := db.Tx(tx).Cancel(ctx, id, "none"); n != 1 || err != nil {
					t.Errorf("cancelled %d: %v", n, err)
				}
				return result
			})
		}
		for _, want := range [][]int{nil, {1}, {1, 3}} {
			if got := invoiced(b); !slices.Equal(got, want) {
				t.Errorf("invoiced %v, want %v", got, want)
			}
			time.Sleep(100 * time.Minute)
		}
	})
}
