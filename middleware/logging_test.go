package middleware_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/middleware"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type raw = handler.Message[[]byte]

// logged runs h behind the logging middleware, and returns the one record.
func logged(t *testing.T, h handler.Raw) (record map[string]any, text string) {
	t.Helper()
	var out bytes.Buffer
	log := slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
	func() {
		defer func() { _ = recover() }()
		_ = middleware.Logging(&middleware.LoggingOptions{Logger: log})(h)(t.Context(), raw{
			Meta: handler.Meta{ID: "m1", Topic: "orders", Subscription: "billing", Key: "a\nb", Attempt: 2, Headers: map[string]string{"token": "secret"}},
			Data: []byte("secret"),
		})
	}()
	if err := json.Unmarshal(out.Bytes(), &record); err != nil {
		t.Fatalf("want one record, got %q: %v", &out, err)
	}
	return record, out.String()
}

func TestLoggingRecordsEachOutcomeAtItsLevel(t *testing.T) {
	cause := errors.New("boom")
	for _, c := range []struct {
		result         error
		level, outcome string
	}{
		{nil, "INFO", "done"},
		{handler.Ignore("not ours"), "INFO", "ignored"},
		{cause, "WARN", "retry"},
		{(*json.SyntaxError)(nil), "WARN", "retry"},
		{handler.Unavailable(cause), "DEBUG", "unavailable"},
		{handler.Permanent(cause), "ERROR", "permanent"},
	} {
		record, text := logged(t, func(context.Context, raw) error { return c.result })
		for name, want := range map[string]any{
			"level": c.level, "outcome": c.outcome, "id": "m1", "topic": "orders", "subscription": "billing", "key": "a\nb", "attempt": 2.0,
		} {
			if record[name] != want {
				t.Errorf("%s: %s is %v, want %v", c.outcome, name, record[name], want)
			}
		}
		if strings.Contains(text, "secret") {
			t.Errorf("the body or a header is in the log: %s", text)
		}
	}
}

func TestLoggingCutsALongError(t *testing.T) {
	record, _ := logged(t, func(context.Context, raw) error { return errors.New(strings.Repeat("x", 1<<20)) })
	if record["error"] != strings.Repeat("x", 2048-len("…"))+"…" {
		t.Errorf("the error was not cut to 2,048 characters")
	}
}

func TestLoggingDoesNotCallAPanicSuccess(t *testing.T) {
	record, _ := logged(t, func(context.Context, raw) error { panic("boom") })
	if record["outcome"] != "retry" || record["error"] != "the handler panicked or exited" {
		t.Errorf("got %v", record)
	}
}
