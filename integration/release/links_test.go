package release_test

import (
	"slices"
	"strings"
	"testing"
)

func TestProgramLinksOnlyWhatItImports(t *testing.T) {
	heavy := []string{"IBM/sarama", "amqp091-go", "jackc/pgx", "modernc.org/sqlite", "go.opentelemetry.io", "google.golang.org/protobuf", "franz-go"}
	for pkg, want := range map[string]string{
		"transports/rabbitmq":  "amqp091-go",
		"transports/kafka":     "IBM/sarama",
		"transports/memory":    "",
		"outbox/sqloutbox":     "",
		"outbox/pgxoutbox":     "jackc/pgx",
		"idempotency/sqlinbox": "",
		"idempotency/pgxinbox": "jackc/pgx",
		"events":               "",
		"middleware":           "",
		"bus/config":           "",
		"bus/bustest":          "",
		"telemetry/health":     "",
		"outbox/feed/sqlfeed":  "",
	} {
		linked := run(t, checkout, nil, "go", "list", "-deps", "./bus", "./"+pkg)
		got := slices.DeleteFunc(slices.Clone(heavy), func(name string) bool { return !strings.Contains(linked, name) })
		if strings.Join(got, " ") != want {
			t.Errorf("a program with %s links %q, want %q", pkg, got, want)
		}
	}
}

func TestNothingNeedsCgo(t *testing.T) {
	const format = `{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}`
	if packages := run(t, checkout, []string{"CGO_ENABLED=1"}, "go", "list", "-deps", "-f", format, "./cmd/lanebus", "./examples/chat"); packages != "" {
		t.Errorf("these use cgo:\n%s", packages)
	}
}
