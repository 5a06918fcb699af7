package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/sqlinbox"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox"
	_ "github.com/lanebus/lanebus/transports/all"
)

const source = "/relay"

func openBus(t testing.TB, url string) *bus.Bus {
	b := got(bus.Open(t.Context(), url, &bus.Options{Source: source, Logger: slog.New(slog.DiscardHandler)}))(t)
	t.Cleanup(func() { b.Close() })
	return b
}

// pipeline is a topic from its writers to its handler, under the checker.
type pipeline struct {
	*checker.Checker
	t     *testing.T
	bus   *bus.Bus
	topic bus.Topic[checker.Message]
}

func newPipeline(t *testing.T, busURL string) *pipeline {
	topic := bus.Topic[checker.Message]{Name: testenv.Name(t), Partitions: 2, Key: func(m checker.Message) string { return m.Key }}
	return &pipeline{checker.New(), t, openBus(t, busURL), topic}
}

func (p *pipeline) subscribe(h handler.Func[checker.Message]) {
	must(p.t, p.topic.Subscribe(p.t.Context(), p.bus, "sub", func(ctx context.Context, m handler.Message[checker.Message]) error {
		finish := p.Handling("member", m.Data)
		err := h(ctx, m)
		finish(err)
		return err
	}, nil))
	background(p.t, p.bus.Run)
}

func acknowledge(context.Context, handler.Message[checker.Message]) error { return nil }

// subscribeWithInbox writes each message to table effects, behind the inbox.
func (p *pipeline) subscribeWithInbox(s *service) {
	s.exec("CREATE TABLE effects (n " + s.pick("serial", "integer") + " PRIMARY KEY, key text, seq integer)")
	inbox := got(sqlinbox.New(p.t.Context(), s.raw, nil))(p.t)
	p.subscribe(idempotency.Transactional(inbox, func(ctx context.Context, tx *sql.Tx, m handler.Message[checker.Message]) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO effects (key, seq) VALUES ($1, $2)", m.Data.Key, m.Data.Seq)
		return err
	}, nil))
}

func (p *pipeline) verifyEffects(s *service) {
	testenv.Eventually(p.t, "every message", p.Pending)
	s.awaitPending(0)
	must(p.t, s.db.Query(p.t.Context(), func(row database.Row) error {
		var m checker.Message
		err := row.Scan(&m.Key, &m.Seq)
		p.Applied(m)
		return err
	}, "SELECT key, seq FROM effects ORDER BY n"))
	p.Verify(p.t, checker.Rules{Clean: true, Effects: true})
}

// write has each writer commit messages from..to of a key of its own, and roll some back.
func (p *pipeline) write(s *service, writers, from, to int) {
	var all sync.WaitGroup
	for w := range writers {
		all.Go(func() {
			for seq := from; seq <= to; seq++ {
				m, undo := checker.Message{Key: strconv.Itoa(w), Seq: seq}, fmt.Errorf("changed my mind at %d", seq)
				if seq%7 != 0 {
					undo = nil
				}
				err := s.try(func(tx database.Tx) error {
					if err := p.topic.Publish(p.t.Context(), s.tx(tx), m); err != nil {
						p.t.Errorf("a writer failed: %v", err)
					}
					return undo
				})
				switch {
				case undo != nil:
					p.RolledBack(m)
				case err != nil:
					p.t.Errorf("a commit failed: %v", err)
				default:
					p.Sent(m)
				}
			}
		})
	}
	all.Wait()
}

func TestRelaysThatComeAndGoUnderManyWritersRepeatNothing(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		for driver, isolation := range map[string]string{nativePgx: "serializable", sqlPgx: "serializable", libPQ: "read committed"} {
			t.Run(driver+" "+isolation, func(t *testing.T) {
				p, flow := newPlace(t, driver), newPipeline(t, broker.URL)
				admin, _ := p.connect(t)
				name := got(database.Value[string](t.Context(), admin.db, "SELECT current_database()::text"))(t)
				admin.exec("ALTER DATABASE " + name + " SET default_transaction_isolation = '" + isolation + "'")
				s := p.open(t, outbox.Options{})
				flow.subscribe(acknowledge)
				stopFirst := p.open(t, outbox.Options{}).relay(flow.bus)
				flow.write(s, 32, 1, 10)
				for range 2 {
					p.open(t, outbox.Options{}).relay(flow.bus)
				}
				seq := 11
				for ; seq == 11 || s.number("SELECT count(*) FROM lanebus_outbox_relays WHERE slots <> 0") < 3; seq += 5 {
					flow.write(s, 32, seq, seq+4)
				}
				flow.write(s, 32, seq, seq+9)
				stopFirst()
				flow.write(s, 32, seq+10, seq+19)
				s.awaitPending(0)
				testenv.Eventually(t, "every message", flow.Pending)
				flow.Verify(t, checker.Rules{Clean: true})
			})
		}
	})
}

func TestExactlyTheRowsWithNoSubscriptionWait(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		url := testenv.RabbitMQ(t)
		s, heard, lonely := p.open(t, outbox.Options{}), newPipeline(t, url), newPipeline(t, url)
		heard.subscribe(acknowledge)
		s.relay(heard.bus)
		var all sync.WaitGroup
		for _, flow := range []*pipeline{heard, lonely} {
			all.Go(func() { flow.write(s, 100, 1, 5) })
		}
		all.Wait()
		testenv.Eventually(t, "the topic with a subscription", heard.Pending)
		equal(t, "parked", s.awaitPending(500).ParkedKeys, 0)
		equal(t, "rows that wait", s.number("SELECT count(*) FROM lanebus_outbox WHERE topic = '"+lonely.topic.Name+"'"), 500)
		s.awaitHealth(bus.ErrNoSubscribers.Error())

		lonely.subscribe(acknowledge)
		s.awaitPending(0)
		testenv.Eventually(t, "the other topic", lonely.Pending)
		heard.Verify(t, checker.Rules{Clean: true})
		// A batch that meets a subscription as it is being bound may be stored in part.
		lonely.Verify(t, checker.Rules{})
	})
}

func TestEverythingWorksBehindPgBouncer(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, workBehindPgBouncer)
}

func workBehindPgBouncer(t *testing.T, target testenv.Broker) {
	url := servers.PgBouncer(t, testenv.Postgres(t), nil).URL
	native, plain := place{nativePgx, url}.open(t, outbox.Options{}), place{sqlPgx, url}.open(t, outbox.Options{})
	flow := newPipeline(t, target.URL)
	flow.subscribeWithInbox(plain)
	native.relay(flow.bus)
	plain.relay(flow.bus)
	flow.write(native, 8, 1, 20)
	native.awaitSharing(2)
	flow.write(plain, 8, 21, 40)
	flow.verifyEffects(plain)
	native.awaitLog("the relay polls, because it cannot listen")

	broker, odd := newSink(t), place{nativePgx, url}.open(t, outbox.Options{Table: "odd"})
	odd.commit(oddMessages()...)
	odd.relay(broker)
	sameMessages(t, broker.await(len(oddMessages())), oddMessages())
}

func TestSQLiteWritersGoOnWhileTheBrokerIsFrozen(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		for _, connections := range []int{1, 12} {
			t.Run(fmt.Sprint("a pool of ", connections), func(t *testing.T) {
				link := proxy.New(t, broker.URL)
				s, flow := newPlace(t, sqlite).open(t, outbox.Options{}), newPipeline(t, broker.URL)
				s.raw.SetMaxOpenConns(connections)
				flow.subscribeWithInbox(s)
				s.relay(openBus(t, link.URL))
				flow.write(s, 8, 1, 14)
				s.awaitPending(0)
				link.BlackHole()
				flow.write(s, 8, 15, 28)
				status, err := s.Status(t.Context())
				link.Heal()
				equal(t, "pending behind the frozen broker", got(status, err)(t).Pending, 8*12)
				flow.write(s, 8, 29, 42)
				flow.verifyEffects(s)
				equal(t, "the log", s.log.String(), "")
			})
		}
	})
}
