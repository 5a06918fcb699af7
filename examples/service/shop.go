package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/sqlinbox"
	"github.com/lanebus/lanebus/middleware"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
	"github.com/lanebus/lanebus/telemetry"
)

// Order is what a customer asked for.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Cents    int64  `json:"cents"`
}

func (o Order) check() error {
	const maxCustomer = 100
	switch {
	case o.Customer == "" || len(o.Customer) > maxCustomer || strings.ContainsRune(o.Customer, 0):
		return fmt.Errorf("customer must be 1 to %d bytes of text", maxCustomer)
	case o.Cents <= 0:
		return fmt.Errorf("cents is %d, want more than 0", o.Cents)
	}
	return nil
}

// Invoice bills one order.
type Invoice struct {
	ID    string `json:"id"`
	Order Order  `json:"order"`
}

// A real service would leave these to its migration tool. Nothing in invoices
// forbids a second one for an order, so the tests show the inbox's work alone.
var tables = []string{
	`CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, request_key text NOT NULL UNIQUE, customer text NOT NULL, cents bigint NOT NULL)`,
	`CREATE TABLE IF NOT EXISTS invoices (id text PRIMARY KEY, order_id text NOT NULL)`,
	`CREATE INDEX IF NOT EXISTS invoices_by_order ON invoices (order_id)`,
}

// shop is the business: it knows neither the broker nor HTTP.
type shop struct {
	db       *sql.DB
	box      *sqloutbox.Outbox
	tel      *telemetry.Telemetry
	placed   bus.Topic[Order]
	invoiced bus.Topic[Invoice]
}

func newShop(ctx context.Context, db *sql.DB, b *bus.Bus, tel *telemetry.Telemetry, namespace string) (*shop, error) {
	s := &shop{
		db: db, tel: tel,
		placed: bus.Topic[Order]{
			Name: namespace + ".order-placed",
			Key:  func(o Order) string { return o.Customer },
			Type: func(Order) string { return "shop.order.OrderPlaced" },
		},
		invoiced: bus.Topic[Invoice]{
			Name: namespace + ".invoice-issued",
			Key:  func(i Invoice) string { return i.Order.Customer },
			Type: func(Invoice) string { return "shop.invoice.InvoiceIssued" },

			AllowNoSubscribers: true, // it is for other services, if there are any
		},
	}
	for _, statement := range tables {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return nil, err
		}
	}
	inbox, err := sqlinbox.New(ctx, db, nil)
	if err != nil {
		return nil, err
	}
	if s.box, err = sqloutbox.New(ctx, db, nil); err != nil {
		return nil, err
	}
	return s, s.placed.Subscribe(ctx, b, "billing", idempotency.Transactional(inbox, s.bill, nil), &bus.SubscribeOptions{
		Middleware: []handler.Middleware{middleware.Validate(middleware.RuleFor(s.placed, Order.check))},
	})
}

var errKeyReused = errors.New("this Idempotency-Key was used for a different order")

// place stores an order and its event, both or neither. A request that repeats
// key gets the first one's order.
func (s *shop) place(ctx context.Context, key string, wanted Order) (order Order, isNew bool, err error) {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return order, false, err
	}
	defer tx.Rollback() //nolint:errcheck // it has nothing to undo after a commit

	// The update changes nothing, but makes a repeat return the first row.
	wanted.ID = rand.Text()
	err = tx.QueryRowContext(ctx, `INSERT INTO orders (id, request_key, customer, cents) VALUES ($1, $2, $3, $4)
		ON CONFLICT (request_key) DO UPDATE SET request_key = excluded.request_key RETURNING id, customer, cents`,
		wanted.ID, key, wanted.Customer, wanted.Cents).Scan(&order.ID, &order.Customer, &order.Cents)
	switch {
	case err != nil:
		return order, false, err
	case order.Customer != wanted.Customer || order.Cents != wanted.Cents:
		return Order{}, false, errKeyReused
	case order.ID != wanted.ID:
		return order, false, nil
	}

	event := handler.Message[Order]{Data: order, Meta: handler.Meta{Headers: map[string]string{idempotency.Header: key}}}
	if err := s.placed.PublishMessages(ctx, s.tel.Publisher(s.box.Tx(tx)), event); err != nil {
		return order, false, err
	}
	return order, true, tx.Commit()
}

// bill commits the invoice, its event and the inbox's mark together.
func (s *shop) bill(ctx context.Context, tx *sql.Tx, m handler.Message[Order]) error {
	invoice := Invoice{ID: rand.Text(), Order: m.Data}
	if _, err := tx.ExecContext(ctx, `INSERT INTO invoices (id, order_id) VALUES ($1, $2)`, invoice.ID, invoice.Order.ID); err != nil {
		return err
	}
	return s.invoiced.Publish(ctx, s.tel.Publisher(s.box.Tx(tx)), invoice)
}

// status is an order and, once it is billed, its invoice's ID.
type status struct {
	Order
	Invoice string `json:"invoice,omitempty"`
}

func (s *shop) find(ctx context.Context, id string) (found status, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT o.id, o.customer, o.cents, coalesce(i.id, '')
		FROM orders o LEFT JOIN invoices i ON i.order_id = o.id WHERE o.id = $1`, id).
		Scan(&found.ID, &found.Customer, &found.Cents, &found.Invoice)
	return found, err
}
