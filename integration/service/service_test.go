// Package service_test runs the example service's binary on the real brokers.
package service_test

import (
	"bytes"
	"errors"
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

type span struct {
	Name                string
	SpanContext, Parent struct{ TraceID, SpanID string }
}

func TestOneTraceRunsFromTheRequestToTheHandler(t *testing.T) {
	testenv.EachBroker(t, func(t *testing.T, b testenv.Broker) {
		const trace, caller = "0123456789abcdef0123456789abcdef", "0123456789abcdef"
		name := testenv.Name(t)
		s := start(t, b.URL, testenv.Postgres(t), name)
		id := s.order("key-1", "00-"+trace+"-"+caller+"-01", http.StatusCreated)
		if again := s.order("key-1", "", http.StatusOK); again != id {
			t.Errorf("the repeated request got order %s, want %s", again, id)
		}
		s.awaitInvoice(id)
		s.await("/metrics", http.StatusOK, "lanebus_subscription_finished_total{", `"handled"`, `"`+b.Name+`"`, "} 1\n")
		s.await("/metrics", http.StatusOK, "lanebus_subscription_lag{", `"billing"`, "} 0\n")
		s.await("/metrics", http.StatusOK, "lanebus_outbox_depth{", "} 0\n")
		must(t, s.expect("/metrics", http.StatusOK, "http_server_request_duration_seconds_count{", `"/orders"`))
		// A request's server.address is its Host header; a message's is the broker's.
		for _, callers := range [][]string{{"key-1"}, {"c-17"}, {id}, {"http_", "server_address"}} {
			if s.expect("/metrics", http.StatusOK, callers...) == nil {
				t.Errorf("the metrics have a label with %q, which callers choose", callers)
			}
		}
		s.terminate()
		s.waitForCleanExit()

		children := map[string][]span{}
		for _, found := range jsonLines[span](s.read("spans")) {
			if found.SpanContext.TraceID == trace {
				children[found.Parent.SpanID] = append(children[found.Parent.SpanID], found)
			}
		}
		parent := caller
		for _, want := range []string{"POST /orders", "send " + name + ".order-placed", "process " + name + ".order-placed", "send " + name + ".invoice-issued"} {
			if len(children[parent]) != 1 || children[parent][0].Name != want {
				t.Fatalf("the next spans are %+v, want %q alone", children[parent], want)
			}
			parent = children[parent][0].SpanContext.SpanID
		}
	})
}

func TestABrokerOutageFailsReadinessOnly(t *testing.T) {
	testenv.EachBroker(t, func(t *testing.T, b testenv.Broker) {
		link, database := proxy.New(t, b.URL), testenv.Postgres(t)
		s := start(t, link.URL, database, testenv.Name(t))

		link.Refuse()
		s.await("/readyz", http.StatusServiceUnavailable, "bus: ")
		must(t, s.expect("/livez", http.StatusOK, "ok"))
		id := s.order("key-1", "", http.StatusCreated)
		s.await("/metrics", http.StatusOK, "lanebus_outbox_depth{", "} 1\n")

		link.Heal()
		s.await("/readyz", http.StatusOK, "ok")
		s.awaitInvoice(id)
	})
}

func TestSIGTERMLetsTheRunningHandlerFinish(t *testing.T) {
	testenv.EachBroker(t, func(t *testing.T, b testenv.Broker) {
		name, database := testenv.Name(t), testenv.Postgres(t)
		s := start(t, b.URL, database, name)
		conn, err := pgx.Connect(t.Context(), database)
		must(t, err)
		defer conn.Close(t.Context())

		// The handler waits for this lock.
		_, err = conn.Exec(t.Context(), "BEGIN; LOCK TABLE invoices")
		must(t, err)
		s.order("key-1", "", http.StatusCreated)
		s.await("/metrics", http.StatusOK, "lanebus_subscription_running{", "} 1\n")

		s.terminate()
		s.await("/readyz", http.StatusServiceUnavailable, "draining")
		testenv.Eventually(t, "the API to close", func() error {
			if _, _, err := s.request(http.MethodGet, s.api, "", nil); err == nil {
				return errors.New("it still answers")
			}
			return nil
		})
		must(t, s.expect("/livez", http.StatusOK, "ok"))
		_, err = conn.Exec(t.Context(), "COMMIT")
		must(t, err)
		s.waitForCleanExit()

		var invoices int
		must(t, conn.QueryRow(t.Context(), "SELECT count(*) FROM invoices").Scan(&invoices))
		if invoices != 1 {
			t.Errorf("there are %d invoices after the stop, want 1", invoices)
		}

		// The next order has the same key, so a repeat of the first would come before it.
		s = start(t, b.URL, database, name)
		s.awaitInvoice(s.order("key-2", "", http.StatusCreated))
		s.terminate()
		s.waitForCleanExit()
		if n := bytes.Count(s.read("log"), []byte(`"message handled"`)); n != 1 {
			t.Errorf("the next process handled %d messages, want the new one alone", n)
		}
	})
}
