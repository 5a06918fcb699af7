package all_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lanebus/lanebus/bus"
	_ "github.com/lanebus/lanebus/transports/all"
)

func Example() {
	ctx := context.Background()
	b, err := bus.Open(ctx, "memory://", nil) // or amqp://…, kafka://…
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	fmt.Println("healthy:", b.Health(ctx) == nil)
	// Output: healthy: true
}
