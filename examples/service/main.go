// Service is a small HTTP service as one would deploy it. It takes orders,
// stores each together with its event in an outbox, and bills it exactly once.
//
//	go run ./examples/service -config examples/service/lanebus.yaml
//	curl localhost:8080/orders -H 'Idempotency-Key: 1' -d '{"customer":"c-17","cents":1999}'
//	curl localhost:8080/orders/ID
//	curl localhost:9090/metrics    # also /readyz and /livez
//
// BUS_URL and DATABASE_URL move it from memory and a temporary SQLite file to
// real servers. Spans go to standard output and the log to standard error, both
// as JSON lines. SIGTERM drains it.
package main

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type flags struct {
	config, namespace string
	api, operations   string
	drainDelay        time.Duration
}

func main() {
	var f flags
	flag.StringVar(&f.config, "config", "", "the bus's YAML or JSON `file`")
	flag.StringVar(&f.namespace, "namespace", "shop", "the first part of the topics' names")
	flag.StringVar(&f.api, "api", "localhost:8080", "the `address` of /orders")
	flag.StringVar(&f.operations, "operations", "localhost:9090", "the `address` of /metrics, /readyz and /livez")
	flag.DurationVar(&f.drainDelay, "drain-delay", 0, "how long to keep taking requests after SIGTERM, while the load balancer notices")
	flag.Parse()
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills at once
	if err := run(ctx, f); err != nil {
		slog.Error("the service failed", "error", err)
		os.Exit(1)
	}
	slog.Info("stopped")
}
