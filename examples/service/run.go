package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/config"
	"github.com/lanebus/lanebus/examples/internal/demo"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/middleware"
	"github.com/lanebus/lanebus/telemetry/health"
	_ "github.com/lanebus/lanebus/transports/all"
)

const requestTimeout = 15 * time.Second

// run connects the parts and serves until ctx ends.
func run(ctx context.Context, f flags) (err error) {
	cfg, err := config.Load(f.config)
	if err != nil {
		return err
	}
	cfg.URL = cmp.Or(cfg.URL, "memory://")
	obs, err := newObservability()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, obs.flush()) }()
	db, closer, err := openDatabase(ctx, cfg.DatabaseURL)
	if err != nil {
		return err
	}
	defer closer.Close()
	b, err := cfg.Open(ctx, &bus.Options{Middleware: []handler.Middleware{obs.Middleware, middleware.Logging(nil)}})
	if err != nil {
		return err
	}
	defer b.Close()

	s, err := newShop(ctx, db, b, obs.Telemetry, f.namespace)
	if err != nil {
		return err
	}
	if err := errors.Join(cfg.CheckUsed(), obs.observe(b, s.box.Outbox)); err != nil {
		return err
	}
	probes := health.New(b, &health.Options{Ready: map[string]health.Check{"database": db.PingContext}})
	operations := http.NewServeMux()
	operations.Handle("GET /metrics", obs.metrics)
	operations.Handle("GET /readyz", probes)
	operations.Handle("GET /livez", probes)

	// Each part runs until those before it have stopped: requests end first,
	// then handlers finish, and the probes answer to the last.
	return runInOrder(ctx,
		func(ctx context.Context) error {
			<-ctx.Done()
			slog.Info("draining")
			probes.Drain()
			time.Sleep(f.drainDelay)
			return nil
		},
		serve("api", f.api, obs.traced(s.routes())),
		b.Run,
		func(ctx context.Context) error { return s.box.Relay(ctx, b) },
		serve("operations", f.operations, operations),
	)
}

// runInOrder starts all parts. When ctx ends or one of them fails, it stops
// them one after another.
func runInOrder(ctx context.Context, parts ...func(context.Context) error) error {
	group, turn := errgroup.WithContext(ctx)
	for _, part := range parts {
		own := turn
		next, pass := context.WithCancel(context.WithoutCancel(ctx))
		group.Go(func() error {
			err := part(own)
			context.AfterFunc(own, pass) // one that failed early still waits for its turn
			return err
		})
		turn = next
	}
	return group.Wait()
}

// serve returns a part that finishes its running requests when it is stopped.
func serve(name, address string, h http.Handler) func(context.Context) error {
	return func(ctx context.Context) error {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		slog.Info("listening", "server", name, "address", listener.Addr().String())
		server := &http.Server{Handler: h, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout}
		served := make(chan error, 1)
		go func() { served <- server.Serve(listener) }()
		select {
		case err := <-served:
			return err
		case <-ctx.Done():
		}
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		err = errors.Join(server.Shutdown(grace), server.Close())
		<-served
		return err
	}
}

// openDatabase connects to PostgreSQL, or makes a temporary SQLite file.
func openDatabase(ctx context.Context, url string) (*sql.DB, io.Closer, error) {
	if url == "" {
		temporary, err := demo.OpenDatabase(ctx)
		if err != nil {
			return nil, nil, err
		}
		return temporary.DB, temporary, nil
	}
	const connections = 20
	db, err := sql.Open("pgx", url)
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return db, db, nil
}
