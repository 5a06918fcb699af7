package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/pgxoutbox"
)

func TestMessagesDerivedFromOneAllRunOnce(t *testing.T) {
	const parents, parts = 10, 3
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		db, b := dbtest.New(t, dbtest.Pgx), connect(t, broker.URL)
		orders, lines := bus.Topic[[]byte]{Name: testenv.Name(t), Partitions: 1}, bus.Topic[[]byte]{Name: testenv.Name(t), Partitions: 1}
		box, err := pgxoutbox.New(t.Context(), db.Pool, nil)
		must(t, err)
		split := func(ctx context.Context, m raw) error {
			return pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) (err error) {
				to := map[string]bus.Publisher{"direct": b, "outbox": box.Tx(tx)}[string(m.Data)]
				for range parts {
					err = errors.Join(err, lines.PublishMessages(ctx, to, raw{Meta: handler.Meta{Headers: m.Headers}, Data: m.Data}))
				}
				return err
			})
		}
		must(t, orders.Subscribe(t.Context(), b, "split", split, nil))
		for name, guard := range open(t, db).guards(nil) {
			must(t, lines.Subscribe(t.Context(), b, name, guard(func(context.Context, raw) error { return nil }), nil))
		}
		for i := range 2 * parents { // each is sent twice
			meta := handler.Meta{Headers: map[string]string{"idempotency-key": fmt.Sprint("order-", i%parents)}}
			must(t, orders.PublishMessages(t.Context(), b, raw{Meta: meta, Data: []byte([]string{"direct", "outbox"}[i%2])}))
		}
		defer dbtest.Background(t, b.Run)()
		defer dbtest.Background(t, func(ctx context.Context) error { return box.Relay(ctx, b) })()
		testenv.Eventually(t, "each part to run once, and its copy to be skipped", func() error {
			for _, s := range b.Stats() {
				if s.Topic == lines.Name && (s.Handled != parents*parts || s.Repeats != parents*parts) {
					return fmt.Errorf("%+v", s)
				}
			}
			return nil
		})
	})
}
