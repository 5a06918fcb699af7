package servers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ErrNotLaunched means that a URL names a RabbitMQ that was started elsewhere.
var ErrNotLaunched = errors.New("servers: this RabbitMQ was not started natively by the launcher")

// A rabbitMQRecord tells other processes how to operate a node, which its URL does not.
type rabbitMQRecord struct {
	Management  string
	Environment []string
}

func recordPath(addr string) string {
	return filepath.Join(CacheDir(), "running", url.QueryEscape(addr)+".json")
}

func (r rabbitMQRecord) save(addr string) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	dir, name := filepath.Split(recordPath(addr))
	return writeFiles(dir, map[string]string{name: string(text)})
}

// findRecord looks up the first node of a URL.
func findRecord(brokerURL string) (record rabbitMQRecord, user *url.Userinfo, err error) {
	scheme, rest, _ := strings.Cut(brokerURL, "://")
	first, _, _ := strings.Cut(rest, ",")
	parsed, err := url.Parse(scheme + "://" + first)
	if err != nil {
		return record, nil, errors.New("servers: RabbitMQ's URL is malformed")
	}
	text, err := os.ReadFile(recordPath(parsed.Host))
	if err != nil {
		return record, parsed.User, ErrNotLaunched
	}
	err = json.Unmarshal(text, &record)
	return record, parsed.User, err
}

func rabbitMQScript(name string) string { return rabbitMQProgram.path("lib", "rabbitmq", "sbin", name) }

// RabbitMQTool prepares rabbitmqctl, rabbitmq-queues or rabbitmq-diagnostics for
// the first node of a URL. The virtual host is the caller's to pass.
func RabbitMQTool(ctx context.Context, brokerURL, name string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, rabbitMQScript(name), args...)
	record, _, err := findRecord(brokerURL)
	if err != nil {
		command.Err = err
	}
	command.Env = record.Environment
	return command
}

// SaveNewQueues has each node write its list of quorum queues to disk. By itself it does so within
// about a second, and a node that is killed before then comes back without the newest.
func SaveNewQueues(ctx context.Context, brokerURL string) error {
	_, err := Output(RabbitMQTool(ctx, brokerURL, "rabbitmqctl", "eval", `[_|_] = [ok = erpc:call(N, dets, sync, [T]) ||
		N <- rabbit_nodes:list_running(), T <- erpc:call(N, dets, all, []),
		string:find(erpc:call(N, dets, info, [T, filename]), "names.dets") =/= nomatch].`))
	return err
}

// Manage sends a change to the management API of the first node of a URL. For a
// broker that was started elsewhere, RABBITMQ_MANAGEMENT_URL says where that is.
func Manage(ctx context.Context, brokerURL, method, path, body string) error {
	record, user, err := findRecord(brokerURL)
	if given := os.Getenv("RABBITMQ_MANAGEMENT_URL"); errors.Is(err, ErrNotLaunched) && given != "" {
		record.Management, err = strings.TrimSuffix(given, "/"), nil
	}
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, record.Management+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	password, _ := user.Password()
	request.SetBasicAuth(user.Username(), password)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true // an idle connection would count as a test's leak
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return fmt.Errorf("servers: %s %s: %s: %s", method, path, response.Status, reason)
	}
	return nil
}
