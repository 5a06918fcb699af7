package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/bus/config"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/telemetry"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newTestShop has the settings of lanebus.yaml, and gets every message twice.
func newTestShop(t *testing.T) (*shop, *bustest.Bus) {
	t.Setenv("DATABASE_URL", "")
	db, closer, err := openDatabase(t.Context(), "")
	must(t, err)
	t.Cleanup(func() { closer.Close() })
	cfg, err := config.Load("lanebus.yaml")
	must(t, err)
	tel, err := telemetry.New(nil)
	must(t, err)

	b := bustest.New(t, &bustest.Options{Bus: *cfg.Options(nil), Twice: true, Queue: true})
	s, err := newShop(t.Context(), db, b.Bus, tel, "shop")
	must(t, err)
	b.Relay(s.box.Outbox)

	must(t, cfg.CheckUsed())
	return s, b
}

func call(s *shop, method, path, key, body string) (code int, answer status) {
	r, w := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set(idempotency.Header, key)
	s.routes().ServeHTTP(w, r)
	_ = json.Unmarshal(w.Body.Bytes(), &answer) // a refusal has none of its fields
	return w.Code, answer
}

const anOrder = `{"customer":"c-17","cents":1999}`

func TestAnOrderIsBilledOnceThoughRequestedAndDeliveredRepeatedly(t *testing.T) {
	s, b := newTestShop(t)
	codes, answers := make([]int, 8), make([]status, 8)
	var requests sync.WaitGroup
	for i := range codes {
		requests.Go(func() { codes[i], answers[i] = call(s, http.MethodPost, "/orders", "key-1", anOrder) })
	}
	requests.Wait()
	slices.Sort(codes)
	if codes[0] != http.StatusOK || codes[6] != http.StatusOK || codes[7] != http.StatusCreated || len(slices.Compact(answers)) != 1 {
		t.Errorf("the answers are %v %v", codes, answers)
	}

	order := answers[0].Order
	if placed := bustest.Published(b, s.placed); len(placed) != 1 || placed[0].Data != order || placed[0].Headers[idempotency.Header] != "key-1" {
		t.Errorf("placed %+v", placed)
	}
	invoiced := bustest.Published(b, s.invoiced)
	if len(invoiced) != 1 || invoiced[0].Data.Order != order {
		t.Fatalf("invoiced %+v", invoiced)
	}
	if _, found := call(s, http.MethodGet, "/orders/"+order.ID, "", ""); found != (status{order, invoiced[0].Data.ID}) {
		t.Errorf("found %+v", found)
	}
}

func TestBadRequestsPublishNothing(t *testing.T) {
	s, b := newTestShop(t)
	call(s, http.MethodPost, "/orders", "used", anOrder)
	for name, c := range map[string]struct {
		key, body string
		want      int
	}{
		"no key":      {"", anOrder, http.StatusBadRequest},
		"binary key":  {"\xff", anOrder, http.StatusBadRequest},
		"not JSON":    {"k", "{", http.StatusBadRequest},
		"no customer": {"k", `{"cents":1}`, http.StatusBadRequest},
		"negative":    {"k", `{"customer":"c","cents":-1}`, http.StatusBadRequest},
		"too long":    {"k", anOrder + strings.Repeat(" ", maxRequestBytes), http.StatusBadRequest},
		"reused key":  {"used", `{"customer":"c-17","cents":1}`, http.StatusUnprocessableEntity},
	} {
		if code, _ := call(s, http.MethodPost, "/orders", c.key, c.body); code != c.want {
			t.Errorf("%s: the answer is %d, want %d", name, code, c.want)
		}
	}
	if code, _ := call(s, http.MethodGet, "/orders/none", "", ""); code != http.StatusNotFound {
		t.Errorf("an unknown order answers %d", code)
	}
	if placed := bustest.Published(b, s.placed); len(placed) != 1 {
		t.Errorf("placed %+v, want the first order alone", placed)
	}
}

func TestAnInvalidOrderFromAnotherServiceIsDeadLettered(t *testing.T) {
	s, b := newTestShop(t)
	must(t, s.placed.Publish(t.Context(), b, Order{ID: "1", Customer: "c-17"}))
	if dead := bustest.DeadLettered(b, s.placed); len(dead) != 1 || !strings.Contains(dead[0].Error, "cents is 0") {
		t.Errorf("dead letters %+v", dead)
	}
	if invoiced := bustest.Published(b, s.invoiced); len(invoiced) != 0 {
		t.Errorf("invoiced %+v", invoiced)
	}
}

func TestPartsStopInOrderAlsoWhenOneFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stopped []time.Duration
		taking := func(d time.Duration) func(context.Context) error {
			return func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(d)
				stopped = append(stopped, d)
				return nil
			}
		}
		broken := errors.New("the address is in use")
		err := runInOrder(t.Context(), taking(time.Hour), func(context.Context) error { return broken }, taking(time.Minute), taking(time.Second))
		if !errors.Is(err, broken) || !slices.Equal(stopped, []time.Duration{time.Hour, time.Minute, time.Second}) {
			t.Errorf("got %v after %v", err, stopped)
		}
	})
}

func TestAnOrderSavedWithAByteOrderMarkIsRead(t *testing.T) {
	if order, err := readOrder(strings.NewReader("\uFEFF{\"customer\":\"c-17\",\"cents\":1}\r\n")); err != nil || order.Customer != "c-17" {
		t.Errorf("got %+v, %v", order, err)
	}
}
