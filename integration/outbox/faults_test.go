package outbox_test

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
	"github.com/lanebus/lanebus/transports"
)

const childVariable = "LANEBUS_TEST_RELAY_DATABASE"

func TestMain(m *testing.M) {
	if url := os.Getenv(childVariable); url != "" {
		log.Fatal(relayAsChild(url))
	}
	dbtest.Suite{M: m}.Run()
}

// relayAsChild prints a line for each batch, and confirms none until its input ends.
func relayAsChild(url string) error {
	db, err := sql.Open(sqlPgx, url)
	if err != nil {
		return err
	}
	box, err := sqloutbox.New(context.Background(), db, &outbox.Options{Lease: time.Second})
	if err != nil {
		return err
	}
	return box.Relay(context.Background(), bus.PublisherFunc(func(_ context.Context, msgs ...transports.Message) error {
		fmt.Println(msgs[0].Topic)
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}))
}

func TestAFrozenRelayLosesItsAssignmentAndSendsNothingStale(t *testing.T) {
	t.Parallel()
	p := newPlace(t, nativePgx)
	s, broker := p.open(t, outbox.Options{}), newSink(t)
	s.commit(notes("old", 20, 10)...)

	command := exec.Command(os.Args[0])
	command.Env, command.Stderr = append(os.Environ(), childVariable+"="+p.url), s.log
	confirms, output := got(command.StdinPipe())(t), got(command.StdoutPipe())(t)
	child := got(servers.Spawn(command))(t)
	defer child.Kill()
	batches := bufio.NewReader(output)
	equal(t, "the first batch", got(batches.ReadString('\n'))(t), "old\n")

	child.Freeze()
	stop := s.relay(broker)
	s.awaitPending(0)
	broker.judge(200, 0)
	stop()

	must(t, confirms.Close())
	child.Thaw()
	s.awaitLog("lost its assignment")
	s.commit(note("new", "A", 1))
	equal(t, "the batch after the thaw", got(batches.ReadString('\n'))(t), "new\n")
}

// endRelayInMidBatch starts a relay, and ends its sessions between a confirm and
// its delete, while the relay of s waits. link refuses it until it is healed.
func endRelayInMidBatch(t *testing.T, p place, opts outbox.Options, s *service, to bus.Publisher) (victim *service, link *proxy.Proxy) {
	link = proxy.New(t, p.url)
	victim, held := place{p.driver, link.URL}.with(t, "application_name", "victim").open(t, opts), newGate(to)
	victim.relay(held)
	receive(t, held.entered)

	// The victim's delete is ended while it waits for these locks.
	locks := s.begin()
	got(locks.Exec(t.Context(), "SELECT FROM lanebus_outbox FOR UPDATE"))(t)
	held.open()
	const backends = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'victim'"
	s.await("the delete", func(outbox.Status) bool {
		return s.number("SELECT count(*) "+backends+" AND wait_event_type = 'Lock'") > 0
	})
	s.relay(to)
	link.Refuse()
	s.exec("SELECT pg_terminate_backend(pid, 60000) " + backends)
	locks.Rollback(t.Context())
	return victim, link
}

func TestEndingARelaysBackendInMidBatchLosesNothing(t *testing.T) {
	t.Parallel()
	each(t, postgres, func(t *testing.T, p place) {
		const batch = 10
		opts, broker := outbox.Options{BatchSize: batch, Lease: 2 * time.Second}, newSink(t)
		s := p.open(t, opts)
		s.commit(notes("t", 10, 50)...)
		victim, link := endRelayInMidBatch(t, p, opts, s, broker)
		s.awaitPending(0)
		broker.judge(500, 2*batch)
		victim.awaitLog("cannot use the database")
		if err := victim.Health(t.Context()); err == nil || strings.Contains(err.Error()+victim.log.String(), servers.Password) {
			t.Fatalf("health says %v; it must fail, and show no password", err)
		}
		link.Heal()
		s.awaitSharing(2)
		victim.awaitLog("can use the database again")
	})
}

// restored returns a new database, made from a dump of p.
func (p place) restored(t *testing.T) place {
	dump := got(servers.Output(servers.PostgresTool(t.Context(), "pg_dump", p.url)))(t)
	restored := newPlace(t, p.driver)
	restore := servers.PostgresTool(t.Context(), "psql", "-v", "ON_ERROR_STOP=1", restored.url)
	restore.Stdin = strings.NewReader(dump)
	got(servers.Output(restore))(t)
	return restored
}

func TestRowsFlowBesideALongTransactionAndAfterARestore(t *testing.T) {
	t.Parallel()
	servers.NeedPostgresTools(t)
	each(t, postgres, func(t *testing.T, p place) {
		s, broker := p.open(t, outbox.Options{Lease: time.Second}), newSink(t)
		s.exec("CREATE TABLE unrelated (n integer)")
		got(s.begin().Exec(t.Context(), "INSERT INTO unrelated VALUES (1)"))(t)
		broker.refusing(func(m transports.Message) error { return map[string]error{"later": bus.ErrNoSubscribers}[m.Topic] })
		s.relay(broker)
		s.commit(append(notes("later", 5, 5), notes("now", 5, 5)...)...)
		s.awaitPending(25)

		// The dump has the lease of a relay that the new database will never hear from.
		s, broker = p.restored(t).open(t, outbox.Options{}), newSink(t)
		s.relay(broker)
		s.commit(notes("new", 5, 5)...)
		s.awaitPending(0)
		broker.judge(50, 0)
	})
}

func TestARelayFollowsATableThatStartsOver(t *testing.T) {
	t.Parallel()
	s, broker := newPlace(t, nativePgx).open(t, outbox.Options{}), newSink(t)
	s.relay(broker)
	s.commit(notes("before", 5, 5)...)
	s.awaitPending(0)
	s.exec("TRUNCATE lanebus_outbox RESTART IDENTITY")
	s.commit(notes("after", 2, 2)...)
	s.awaitPending(0)
	broker.judge(29, 0)
}
