package pgxoutbox_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/outbox/pgxoutbox"
)

type Order struct{ ID string }

var orders = bus.Topic[Order]{Name: "orders", Key: func(o Order) string { return o.ID }}

func placeAndRelay(ctx context.Context, pool *pgxpool.Pool, b *bus.Bus, order Order) error {
	box, err := pgxoutbox.New(ctx, pool, nil) // creates or migrates its tables
	if err != nil {
		return err
	}
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO orders (id) VALUES ($1)", order.ID); err != nil {
			return err
		}
		return orders.Publish(ctx, box.Tx(tx), order)
	})
	if err != nil {
		return err
	}
	return box.Relay(ctx, b) // blocks; run it in any number of processes
}

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	b, err := bus.Open(ctx, os.Getenv("BUS_URL"), nil) // with a blank import of its transport
	if err != nil {
		log.Fatal(err)
	}
	log.Print(placeAndRelay(ctx, pool, b, Order{ID: "o-1"}))
}

func ExampleSchema() {
	script, err := pgxoutbox.Schema(nil)
	fmt.Println(strings.Count(script, "CREATE TABLE"), "tables", err)
	// Output: 5 tables <nil>
}
