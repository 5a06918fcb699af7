package release_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

const answerTimeout = 90 * time.Second

// streams are the ways to an effect: the outbox, the feed's publisher, a
// redriven dead letter, and the feed's projection.
var streams = []string{"orders", "ledger", "refunds", "totals"}

// version is the program in ./service, built against one tree.
type version struct{ name, binary string }

// deployment is one service's database and topics, and its processes over time.
type deployment struct {
	t       *testing.T
	db      *dbtest.DB
	dir     string
	env     []string
	started int
	refunds []checker.Message

	// On RabbitMQ 4.3, current members stand by while a released one consumes: outranking it would stall its queues.
	releaseTakesAll bool
}

func newDeployment(t *testing.T, broker testenv.Broker) *deployment {
	d := &deployment{t: t, db: dbtest.New(t, dbtest.Stdlib), dir: t.TempDir()}
	d.releaseTakesAll = strings.HasPrefix(broker.URL, "amqp") && servers.RabbitMQAtLeast(t, broker.URL, "4.3")
	d.env = append(os.Environ(), "BUS_URL="+broker.URL, "DATABASE_URL="+d.db.URL, "PREFIX="+testenv.Name(t), "HISTORY="+d.dir)
	d.db.Exec(t,
		"CREATE TABLE counters (key text PRIMARY KEY, seq int NOT NULL)",
		"CREATE TABLE events (id bigserial PRIMARY KEY, key text, seq int, writer text, UNIQUE (key, seq))",
		"CREATE TABLE effects (id bigserial PRIMARY KEY, stream text, key text, seq int, sender text, handler text)",
		"CREATE INDEX ON effects (key, seq)",
		"CREATE TABLE repeats (stream text, id text, handler text)",
		"CREATE TABLE blocked (key text)")
	return d
}

// await waits until a query gives true.
func (d *deployment) await(what, query string) {
	d.t.Helper()
	testenv.Eventually(d.t, what, func() error {
		var done bool
		if err := d.db.Admin.QueryRowContext(d.t.Context(), query).Scan(&done); err != nil || done {
			return err
		}
		return fmt.Errorf("false: %s", query)
	})
}

// history takes what was sent and applied from the database, which a kill cannot leave in doubt.
func (d *deployment) history(stream string) *checker.Checker {
	d.t.Helper()
	history := checker.New()
	files, err := filepath.Glob(filepath.Join(d.dir, stream+".*"))
	must(d.t, err)
	must(d.t, history.Load(files...))
	history.Applied(d.messages("SELECT key, seq FROM effects WHERE stream = $1 ORDER BY id", stream)...)
	if stream == "refunds" {
		history.Sent(d.refunds...)
	} else {
		history.Sent(d.messages("SELECT key, seq FROM events")...)
	}
	return history
}

func (d *deployment) messages(query string, args ...any) (messages []checker.Message) {
	d.t.Helper()
	rows, err := d.db.Admin.QueryContext(d.t.Context(), query, args...)
	must(d.t, err)
	defer rows.Close()
	for rows.Next() {
		var m checker.Message
		must(d.t, rows.Scan(&m.Key, &m.Seq))
		messages = append(messages, m)
	}
	must(d.t, rows.Err())
	return messages
}

type process struct {
	*servers.Process
	t                 *testing.T
	name              string
	commands, answers *os.File
}

func (d *deployment) start(v version) *process {
	t := d.t
	t.Helper()
	d.started++
	p := &process{t: t, name: fmt.Sprint(v.name, d.started)}
	log, err := os.Create(filepath.Join(d.dir, p.name+".log"))
	must(t, err)
	defer log.Close()
	stdin, commands, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	answers, stdout, err := os.Pipe()
	must(t, err)
	defer stdout.Close()

	command := exec.Command(v.binary)
	command.Env = append([]string{"PROCESS=" + p.name}, d.env...)
	command.Stdin, command.Stdout, command.Stderr = stdin, stdout, log
	p.commands, p.answers = commands, answers
	p.Process, err = servers.Spawn(command)
	must(t, err)
	t.Cleanup(func() {
		p.Kill()
		commands.Close()
		answers.Close()
		if t.Failed() {
			text, _ := os.ReadFile(log.Name())
			t.Logf("the log of %s:\n%s", p.name, text)
		}
	})
	p.ask("ready")
	return p
}

// ask runs one of the service's commands.
func (p *process) ask(command string) (answer int) {
	p.t.Helper()
	must(p.t, p.answers.SetReadDeadline(time.Now().Add(answerTimeout)))
	_, err := fmt.Fprintln(p.commands, command)
	if err == nil {
		_, err = fmt.Fscanln(p.answers, &answer)
	}
	if err != nil {
		p.t.Fatalf("%s did not answer %q: %v", p.name, command, err)
	}
	return answer
}

func (p *process) stop() {
	p.t.Helper()
	p.Stop(syscall.SIGTERM, answerTimeout)
	if err := p.Wait(); err != nil {
		p.t.Fatalf("%s did not stop cleanly: %v", p.name, err)
	}
}
