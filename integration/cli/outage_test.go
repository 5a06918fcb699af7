package cli_test

import (
	"bufio"
	"io"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestAnUnreachableServerGivesOneClearLine(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		address func(testing.TB) string
		command []string
	}{
		"rabbitmq": {testenv.RabbitMQ, []string{"lag", "orders", "billing", "--url"}},
		"kafka":    {testenv.Kafka, []string{"lag", "orders", "billing", "--url"}},
		"postgres": {testenv.Postgres, []string{"outbox", "status", "--database"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link := proxy.New(t, c.address(t))
			check := func(cause string) {
				stderr := shell{t: t}.fails(cause, append(c.command, link.URL)...)
				equal(t, strings.Count(stderr, "\n"), 1)
				if u, err := url.Parse(link.URL); err == nil {
					if password, ok := u.User.Password(); ok && strings.Contains(stderr, ":"+password) {
						t.Errorf("the password is in %q", stderr)
					}
				}
			}
			link.BlackHole()
			check("no answer within 8s")
			link.Close()
			check("refused")
		})
	}
}

func TestConfigCheckConnectsToNothing(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		link := proxy.New(t, s.URL)
		s.ok("config", "check", "--url", link.URL)
		equal(t, link.Sent(), 0)
	})
}

func TestADeadCommandGivesUpOnABrokerThatFallsSilent(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		s.declare("billing")
		s.bury("a", "b")
		link := proxy.New(t, s.URL)
		purge := s.lanebus(s.dead("purge", "--timeout", "5s", "--url", link.URL)...)
		purge.Stdin = nil
		answer, err := purge.StdinPipe()
		must(t, err)
		stderr := startForStderr(t, purge)
		_, err = stderr.ReadString(']') // the question
		must(t, err)

		link.BlackHole()
		_, err = io.WriteString(answer, "y\n")
		must(t, err)
		rest, _ := io.ReadAll(stderr)
		if _ = purge.Wait(); purge.ProcessState.ExitCode() != 1 || !strings.Contains(string(rest), "no progress within 5s") {
			t.Errorf("%v: %s", purge.ProcessState, rest)
		}
		equal(t, s.deadIDs(), []string{"a", "b"})
	})
}

func TestATailSaysWhenItLosesTheBroker(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		s.declare("billing")
		link := proxy.New(t, s.URL)
		tail := s.lanebus("tail", s.topic, "--url", link.URL)
		stderr := startForStderr(t, tail)
		_, err := stderr.ReadString('\n') // it is watching
		must(t, err)

		link.Close()
		if line, err := stderr.ReadString('\n'); !strings.Contains(line, "tail") {
			t.Errorf("it said %q (%v)", line, err)
		}
		_ = tail.Process.Kill()
		_ = tail.Wait()
	})
}

func startForStderr(t *testing.T, command *exec.Cmd) *bufio.Reader {
	t.Helper()
	stderr, err := command.StderrPipe()
	must(t, err)
	must(t, command.Start())
	return bufio.NewReader(stderr)
}
