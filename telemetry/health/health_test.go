package health_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/telemetry/health"
	"github.com/lanebus/lanebus/transports/memory"
)

// freezable is a broker that can stop answering.
type freezable struct {
	*memory.Transport
	frozen atomic.Bool
	pings  atomic.Int32
}

func (f *freezable) Ping(ctx context.Context) error {
	if f.pings.Add(1); f.frozen.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func open(t *testing.T) (*bus.Bus, *freezable) {
	broker := &freezable{Transport: memory.New(nil)}
	b, err := bus.New(broker, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Close() })
	return b, broker
}

func get(h http.Handler, path string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return fmt.Sprint(w.Code, " ", strings.TrimSpace(w.Body.String()))
}

func expect(t *testing.T, h http.Handler, path, want string) {
	t.Helper()
	if got := get(h, path); got != want {
		t.Errorf("%s answers %q, want %q", path, got, want)
	}
}

func TestABrokerOutageFailsReadinessOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, broker := open(t)
		h := health.New(b, &health.Options{Ready: map[string]health.Check{"database": context.Context.Err}})
		broker.frozen.Store(true)
		expect(t, h, "/livez", "200 ok")
		if broker.pings.Load() != 0 {
			t.Error("liveness asked the broker")
		}
		expect(t, h, "/readyz", "503 bus: cannot publish: context deadline exceeded")
		broker.frozen.Store(false)
		expect(t, h, "/internal/readyz", "200 ok")
	})
}

func TestEachFailingCheckIsNamed(t *testing.T) {
	b, _ := open(t)
	h := health.New(b, &health.Options{Ready: map[string]health.Check{
		"database": func(context.Context) error { return http.ErrServerClosed },
		"cache":    func(context.Context) error { panic("boom") },
	}})
	expect(t, h, "/readyz", "503 cache: panic: boom\ndatabase: http: Server closed")
	expect(t, h, "/livez", "200 ok")
	expect(t, h, "/healthz", "404 the probes are readyz, livez and stuckz")
}

func TestAClosedBusIsDeadUnlessTheProcessIsDraining(t *testing.T) {
	b, _ := open(t)
	h := health.New(b, nil)
	b.Close()
	expect(t, h, "/livez", "503 bus: closed")
	h.Drain()
	expect(t, h, "/livez", "200 ok")
	expect(t, h, "/readyz", "503 draining")
}

func Example() {
	b, err := bus.Open(context.Background(), "memory://", nil)
	if err != nil {
		panic(err)
	}
	defer b.Close()
	pingDatabase := func(context.Context) error { return nil }
	mux := http.NewServeMux()

	probes := health.New(b, &health.Options{Ready: map[string]health.Check{"database": pingDatabase}})
	mux.Handle("GET /readyz", probes)
	mux.Handle("GET /livez", probes)
	mux.Handle("GET /stuckz", probes)

	fmt.Println(get(mux, "/readyz"))
	probes.Drain()
	fmt.Println(get(mux, "/readyz"))
	fmt.Println(get(mux, "/livez"))
	// Output:
	// 200 ok
	// 503 draining
	// 200 ok
}
