package pgxfeed_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/outbox/feed/pgxfeed"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	store, err := pgxfeed.New(ctx, pool, nil)
	if err != nil {
		log.Fatal(err)
	}
	source, err := feed.FromTable(ctx, store, feed.Table[[]byte]{
		Name: "events", Position: "id", Columns: []string{"event_id", "stream", "occurred_at", "data"},
		Scan: func(row feed.Row) (e feed.Event[[]byte], err error) {
			err = row.Scan(&e.ID, &e.Key, &e.Time, &e.Data)
			return e, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(source.Head(ctx))
}

func ExampleSchema() {
	script, err := pgxfeed.Schema(nil)
	fmt.Println(strings.Count(script, "CREATE TABLE"), "tables", err)
	// Output: 4 tables <nil>
}
