package inbox_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func connect(t *testing.T, url string) *bus.Bus {
	b, err := bus.Open(t.Context(), url, nil)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return b
}

// flow is a topic on a real broker, with a checker for each subscription and
// their effects in PostgreSQL. A message's ID is its key and sequence: "A/1".
type flow struct {
	t        *testing.T
	db       *dbtest.DB
	bus      *bus.Bus
	topic    bus.Topic[[]byte]
	checkers map[string]*checker.Checker
}

func newFlow(t *testing.T, broker testenv.Broker, db *dbtest.DB, partitions int) *flow {
	db.Exec(t, "CREATE TABLE effects (id text, subscription text DEFAULT 'billing', n serial)")
	topic := bus.Topic[[]byte]{Name: testenv.Name(t), Partitions: partitions}
	return &flow{t, db, connect(t, broker.URL), topic, map[string]*checker.Checker{}}
}

func writeOwnEffect(ctx context.Context, tx dbtest.Tx, m raw) error {
	return dbtest.Exec(ctx, tx, "INSERT INTO effects VALUES ($1, $2)", m.ID, m.Subscription)
}

func named(id string) checker.Message {
	key, digits, _ := strings.Cut(id, "/")
	seq, _ := strconv.Atoi(digits) // a wrong ID shows as a message that nobody sent
	return checker.Message{Key: key, Seq: seq}
}

// subscribe records each run of h, also one that panics.
func (f *flow) subscribe(name string, h handler.Raw, opts *bus.SubscribeOptions) {
	check := checker.New()
	f.checkers[name] = check
	must(f.t, f.topic.Subscribe(f.t.Context(), f.bus, name, func(ctx context.Context, m raw) error {
		finish, err := check.Handling("member", named(m.ID)), context.Canceled
		defer func() { finish(err) }()
		err = h(ctx, m)
		return err
	}, opts))
}

// send publishes the seq-th message of each key.
func (f *flow) send(seq int, keys ...string) {
	for _, key := range keys {
		id := fmt.Sprint(key, "/", seq)
		must(f.t, f.topic.PublishMessages(f.t.Context(), f.bus, raw{Meta: handler.Meta{ID: id, Key: key}, Data: []byte(id)}))
		for _, check := range f.checkers {
			check.Sent(named(id))
		}
	}
}

// verify waits for every message, and judges them with their effects. Call it once a subscription.
func (f *flow) verify(subscription string, rules checker.Rules) checker.Report {
	f.t.Helper()
	testenv.Eventually(f.t, "every message of "+subscription, f.checkers[subscription].Pending)
	return f.judge(subscription, rules)
}

func (f *flow) judge(subscription string, rules checker.Rules) checker.Report {
	f.t.Helper()
	rows, err := f.db.Admin.QueryContext(f.t.Context(), "SELECT id FROM effects WHERE subscription = $1 ORDER BY n", subscription)
	must(f.t, err)
	defer rows.Close()
	for rows.Next() {
		var id string
		must(f.t, rows.Scan(&id))
		f.checkers[subscription].Applied(named(id))
	}
	must(f.t, rows.Err())
	return f.checkers[subscription].Verify(f.t, rules)
}
