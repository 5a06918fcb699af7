package telemetry_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"
	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
	"github.com/lanebus/lanebus/telemetry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	words   = bus.Topic[string]{Name: "words", Key: func(string) string { return "private-key" }}
	errBoom = errors.New("boom")
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is telemetry with recorded spans and a Prometheus endpoint.
type rig struct {
	*telemetry.Telemetry
	t        *testing.T
	tracer   trace.Tracer
	spans    *tracetest.SpanRecorder
	endpoint http.Handler
}

func newRig(t *testing.T) *rig { return newRigWith(t, telemetry.Options{}) }

func newRigWith(t *testing.T, opts telemetry.Options) *rig {
	registry, spans := prometheus.NewRegistry(), tracetest.NewSpanRecorder()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	must(t, err)
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	opts.TracerProvider, opts.MeterProvider = traces, sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	tel, err := telemetry.New(&opts)
	must(t, err)
	return &rig{tel, t, traces.Tracer("test"), spans, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})}
}

func (r *rig) bus(opts bustest.Options) *bustest.Bus {
	opts.Bus.Middleware = []handler.Middleware{r.Middleware}
	return bustest.New(r.t, &opts)
}

func (r *rig) ended(name string) []sdktrace.ReadOnlySpan {
	return slices.DeleteFunc(r.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() != name })
}

// page is the text of one scrape.
type page struct {
	t    *testing.T
	text string
}

func (r *rig) scrape() page {
	w := httptest.NewRecorder()
	r.endpoint.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if w.Code != http.StatusOK {
		r.t.Fatalf("the scrape answers %d: %s", w.Code, w.Body)
	}
	return page{r.t, w.Body.String()}
}

// want compares the one series that has the name and the labels.
func (p page) want(value float64, name string, labels ...string) {
	p.t.Helper()
	var found []float64
	for line := range strings.Lines(p.text) {
		if strings.HasPrefix(line, name+"{") && !slices.ContainsFunc(labels, func(l string) bool { return !strings.Contains(line, l) }) {
			got, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			must(p.t, err)
			found = append(found, got)
		}
	}
	if !slices.Equal(found, []float64{value}) {
		p.t.Errorf("%s%v is %v, want %v", name, labels, found, value)
	}
}

func newOutbox(t *testing.T) (*sqloutbox.Outbox, *sql.DB) {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "test.db")+"?_pragma=synchronous(OFF)")
	must(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { db.Close() })
	box, err := sqloutbox.New(t.Context(), db, nil)
	must(t, err)
	return box, db
}

func (r *rig) commit(ctx context.Context, box *sqloutbox.Outbox, db *sql.DB, values ...string) {
	tx, err := db.BeginTx(ctx, nil)
	must(r.t, err)
	must(r.t, words.Publish(ctx, r.Publisher(box.Tx(tx)), values...))
	must(r.t, tx.Commit())
}

func accept(context.Context, handler.Message[string]) error { return nil }
