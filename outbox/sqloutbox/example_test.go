package sqloutbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
	_ "github.com/lanebus/lanebus/transports/memory"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dir := must(os.MkdirTemp("", "outbox"))
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "app.db")

	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate")
	check(err)
	defer db.Close()
	box, err := sqloutbox.New(ctx, db, nil)
	check(err)

	b := must(bus.Open(ctx, "memory://", nil))
	defer b.Close()
	greetings := bus.Topic[string]{Name: "greetings"}
	check(greetings.Subscribe(ctx, b, "print", func(_ context.Context, m handler.Message[string]) error {
		fmt.Println(m.Data)
		stop()
		return nil
	}, nil))

	tx := must(db.Begin())
	check(greetings.Publish(ctx, box.Tx(tx), "hello"))
	check(tx.Commit())

	var running errgroup.Group
	running.Go(func() error { return box.Relay(ctx, b) })
	running.Go(func() error { return b.Run(ctx) })
	check(running.Wait())
	// Output: hello
}

func ExampleSchema() {
	script, err := sqloutbox.Schema("postgres", &sqloutbox.Options{Table: "billing.outbox"})
	check(err)
	first, _, _ := strings.Cut(script, "\n")
	fmt.Println(first)
	// Output: CREATE TABLE IF NOT EXISTS "billing"."outbox_version" (version integer PRIMARY KEY);
}
