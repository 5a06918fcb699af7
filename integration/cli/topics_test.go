package cli_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestAFileArrivesAsTypedAndInKeyOrder(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		const n = 2500
		s.declare("billing")
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(orders(n) + "\r\n{oops}\r\n" + orders(1))
		must(t, err)
		s.fails("line 2502: not JSON", "publish", s.topic, writeFile(t, "orders.jsonl", utf16), "--key-field", "customer")
		s.awaitWaiting("billing", n)

		got, want := map[string][]string{}, map[string][]string{}
		for _, m := range s.join("billing", nil).await(n) {
			got[m.Key] = append(got[m.Key], string(m.Data))
		}
		for i, line := range strings.Split(strings.TrimSpace(orders(n)), "\r\n") {
			key := fmt.Sprint("c-", i%7)
			want[key] = append(want[key], line)
		}
		equal(t, got, want)
	})
}

func TestPublishingWhatNobodyWouldGetIsRefusedByRabbitMQAlone(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		if s.Log {
			equal(t, s.with("[1,2]").ok("publish", s.topic), "2 messages sent to "+s.topic+".\n")
		} else {
			s.with("[1,2]").fails("no subscription; 0 messages sent", "publish", s.topic)
		}
	})
}

// watch starts a command that runs until interrupted, and waits for its first
// line on standard error if it is to have one.
func (s site) watch(announces bool, args ...string) (next func() string, interrupt func()) {
	s.t.Helper()
	command := s.lanebus(args...)
	stdout, err := command.StdoutPipe()
	must(s.t, err)
	stderr, err := command.StderrPipe()
	must(s.t, err)
	must(s.t, command.Start())
	readLine := func(r *bufio.Reader) string {
		line, err := r.ReadString('\n')
		must(s.t, err)
		return line
	}
	if announces {
		if line := readLine(bufio.NewReader(stderr)); !strings.HasPrefix(line, "Watching") {
			s.t.Fatal(line)
		}
	}
	lines := bufio.NewReader(stdout)
	return func() string { return readLine(lines) }, func() {
		must(s.t, command.Process.Signal(os.Interrupt))
		_, _ = io.Copy(io.Discard, lines)
		must(s.t, command.Wait())
	}
}

// readers lists the queues of the test's virtual host, or the groups on its topic.
func (s site) readers() string {
	if s.Log {
		return fmt.Sprint(s.lag().Groups)
	}
	return fmt.Sprint(len(strings.Fields(servers.Rabbitmqctl(s.t, s.URL, "list_queues", "name"))))
}

func TestTailTakesNothingAndLeavesNothing(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		s.declare("billing")
		s.with(`"before"`).ok("publish", s.topic)
		readers := s.readers()

		next, interrupt := s.watch(true, "tail", s.topic)
		s.with("{\"k\":\"\\u001b[2J\"}").ok("publish", s.topic, "--key-field", "k")
		if line := next(); !strings.HasSuffix(line, `  \x1b[2J  {"k":"\u001b[2J"}`+"\n") {
			t.Errorf("printed %q", line)
		}
		interrupt()

		equal(t, s.readers(), readers)
		s.awaitWaiting("billing", 2)
		if s.Log {
			equal(t, len(objects[struct{}](s.shell, "tail", s.topic, "--from", "earliest", "-n", "2")), 2)
		} else {
			s.fails("unsupported", "tail", s.topic, "--from", "earliest")
		}
	})
}

func TestLookingAtAMistypedNameCreatesNothing(t *testing.T) {
	eachSite(t, func(_ *testing.T, s site) {
		s.declare("billing")
		typo := s.topic + "x"
		for range 2 { // the second round would find what the first had created
			s.fails("not found", "tail", typo)
			for _, names := range [][]string{{typo, "billing"}, {s.topic, "biling"}} {
				for _, command := range [][]string{{"lag"}, {"dead", "list"}, {"dead", "redrive", "--yes"}} {
					s.fails("not found", append(command, names...)...)
				}
				if s.Log {
					s.fails("not found", append([]string{"rewind", "--yes", "--to", "earliest"}, names...)...)
				}
			}
		}
	})
}

func TestDeclarePreparesAllThatANoDeclareServiceNeeds(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		if strings.Contains(s.URL, "?") {
			s.URL += "&declare=false"
		} else {
			s.URL += "?declare=false"
		}
		const layout = "url: %s\ntopics:\n  %s:\n    partitions: %d\n    subscriptions: {billing: {}}\n  %[2]s-audit:\n    allow_no_subscribers: true\n"
		s.env = []string{"BUS_CONFIG=" + writeFile(t, "lanebus.yaml", fmt.Sprintf(layout, s.URL, s.topic, 3))}

		s.with("1").fails("0 messages sent", "publish", s.topic+"-audit")
		for range 2 {
			equal(t, len(objects[struct{}](s.shell, "declare")), 2)
		}
		s.with("1").ok("publish", s.topic+"-audit")
		s.publish(10)
		s.join("billing", nil).await(10)

		s.fails("differs from what exists", "declare", s.topic, "--partitions", "5")
	})
}
