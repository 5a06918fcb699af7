package sqlfeed_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/lanebus/lanebus/outbox/feed/sqlfeed"
)

func ExampleSchema() {
	script, err := sqlfeed.Schema("postgres", &sqlfeed.Options{Table: "sales.checkpoints"})
	if err != nil {
		log.Fatal(err)
	}
	first, _, _ := strings.Cut(script, "\n")
	fmt.Println(first)
	// Output: CREATE TABLE IF NOT EXISTS "sales"."checkpoints_version" (version integer PRIMARY KEY);
}
