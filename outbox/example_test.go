package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
)

type Order struct{ ID string }

var orders = bus.Topic[Order]{Name: "orders", Key: func(o Order) string { return o.ID }}

func openExample() (*sql.DB, *sqloutbox.Outbox) {
	db, err := sql.Open("sqlite", ":memory:")
	check(err)
	db.SetMaxOpenConns(1)
	box, err := sqloutbox.New(context.Background(), db, nil)
	check(err)
	return db, box
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleTx_After() {
	ctx, order := context.Background(), Order{ID: "o-1"}
	db, box := openExample()
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	check(err)

	reminder := handler.Message[Order]{Meta: handler.Meta{ID: "remind-" + order.ID}, Data: order}
	err = orders.PublishMessages(ctx, box.Tx(tx).After(24*time.Hour), reminder)
	check(err)
	check(tx.Commit())

	cancelled, err := box.Cancel(ctx, "remind-"+order.ID)
	check(err)
	fmt.Println(cancelled)
	// Output: 1
}

func ExampleOutbox_Status() {
	ctx := context.Background()
	db, box := openExample()
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	check(orders.Publish(ctx, box.Tx(tx), Order{ID: "o-1"}))
	check(tx.Commit())

	status, err := box.Status(ctx)
	check(err)
	fmt.Println(status.Pending, "pending,", status.ParkedKeys, "parked")
	fmt.Println(box.Health(ctx))
	// Output:
	// 1 pending, 0 parked
	// outbox: messages wait, and no relay is running
}
