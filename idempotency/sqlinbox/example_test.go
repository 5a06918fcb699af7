package sqlinbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/sqlinbox"
)

type Payment struct{ Cents int }

func Example() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	if _, err := db.ExecContext(ctx, "CREATE TABLE ledger (cents integer)"); err != nil {
		log.Fatal(err)
	}

	inbox, err := sqlinbox.New(ctx, db, nil)
	if err != nil {
		log.Fatal(err)
	}
	book := idempotency.Transactional(inbox, func(ctx context.Context, tx *sql.Tx, m handler.Message[Payment]) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO ledger VALUES ($1)", m.Data.Cents)
		return err
	}, nil)

	for range 3 {
		if err := book(ctx, handler.Message[Payment]{Meta: handler.Meta{ID: "p-1"}, Data: Payment{Cents: 250}}); err != nil {
			log.Fatal(err)
		}
	}
	var total int
	if err := db.QueryRowContext(ctx, "SELECT sum(cents) FROM ledger").Scan(&total); err != nil {
		log.Fatal(err)
	}
	fmt.Println(total)
	// Output: 250
}
