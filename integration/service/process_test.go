package service_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

// service is the example's binary, running.
type service struct {
	t               *testing.T
	command         *exec.Cmd
	process         *servers.Process
	dir             string
	api, operations string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs the binary with the example's own configuration file, and returns
// once it is ready.
func start(t *testing.T, busURL, databaseURL, namespace string) *service {
	s := &service{t: t, dir: t.TempDir()}
	settings, err := os.ReadFile("../../examples/service/lanebus.yaml")
	must(t, err)
	file := filepath.Join(s.dir, "lanebus.yaml")
	must(t, os.WriteFile(file, bytes.ReplaceAll(settings, []byte("shop.order"), []byte(namespace+".order")), 0o600))

	s.command = exec.Command(testenv.Build(t, "./examples/service"),
		"-config", file, "-namespace", namespace, "-api", "127.0.0.1:0", "-operations", "127.0.0.1:0")
	s.command.Env = []string{"BUS_URL=" + busURL, "DATABASE_URL=" + databaseURL}
	s.command.Stdout, s.command.Stderr = s.create("spans"), s.create("log")
	s.process, err = servers.Spawn(s.command)
	must(t, err)
	t.Cleanup(func() {
		if s.process.Kill(); t.Failed() {
			t.Logf("the service's log:\n%s", s.read("log"))
		}
	})

	testenv.Eventually(t, "the service to be ready", func() error {
		if !s.process.Running() {
			t.Fatalf("the service ended: %v", s.process.Wait())
		}
		addresses := map[string]string{}
		for _, line := range jsonLines[struct{ Server, Address string }](s.read("log")) {
			addresses[line.Server] = "http://" + line.Address
		}
		if s.api, s.operations = addresses["api"], addresses["operations"]; s.api == "" || s.operations == "" {
			return errors.New("it is not listening")
		}
		return s.expect("/readyz", http.StatusOK, "ok")
	})
	return s
}

func (s *service) create(name string) *os.File {
	file, err := os.Create(filepath.Join(s.dir, name))
	must(s.t, err)
	s.t.Cleanup(func() { file.Close() })
	return file
}

func (s *service) read(name string) []byte {
	text, err := os.ReadFile(filepath.Join(s.dir, name))
	must(s.t, err)
	return text
}

// jsonLines skips a line that is still being written.
func jsonLines[T any](text []byte) (values []T) {
	for line := range bytes.Lines(text) {
		var value T
		if json.Unmarshal(line, &value) == nil {
			values = append(values, value)
		}
	}
	return values
}

func (s *service) terminate() { must(s.t, s.command.Process.Signal(syscall.SIGTERM)) }

func (s *service) waitForCleanExit() {
	select {
	case <-s.process.Done():
		must(s.t, s.process.Wait())
	case <-time.After(2 * time.Minute):
		s.t.Fatal("the service did not stop")
	}
}

func (s *service) request(method, url, body string, headers http.Header) (int, string, error) {
	r, err := http.NewRequestWithContext(s.t.Context(), method, url, strings.NewReader(body))
	must(s.t, err)
	r.Header, r.Close = headers, true
	response, err := (&http.Client{Timeout: time.Minute}).Do(r)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// expect asks the operations server for a page with a line that has all the parts.
func (s *service) expect(path string, code int, parts ...string) error {
	got, text, err := s.request(http.MethodGet, s.operations+path, "", nil)
	if err != nil {
		return err
	}
	for line := range strings.Lines(text) {
		if got == code && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return nil
		}
	}
	return fmt.Errorf("%s answers %d, want %d with %q:\n%s", path, got, code, parts, text)
}

func (s *service) await(path string, code int, parts ...string) {
	s.t.Helper()
	testenv.Eventually(s.t, path, func() error { return s.expect(path, code, parts...) })
}

// order posts one, and returns its ID.
func (s *service) order(key, traceParent string, want int) string {
	s.t.Helper()
	code, text, err := s.request(http.MethodPost, s.api+"/orders", `{"customer":"c-17","cents":1999}`,
		http.Header{"Idempotency-Key": {key}, "Traceparent": {traceParent}})
	must(s.t, err)
	if code != want {
		s.t.Fatalf("the order answers %d %s, want %d", code, text, want)
	}
	return jsonLines[struct{ ID string }]([]byte(text))[0].ID
}

func (s *service) awaitInvoice(order string) {
	s.t.Helper()
	testenv.Eventually(s.t, "the invoice", func() error {
		_, text, err := s.request(http.MethodGet, s.api+"/orders/"+order, "", nil)
		if err == nil && !strings.Contains(text, `"invoice"`) {
			return errors.New(text)
		}
		return err
	})
}
