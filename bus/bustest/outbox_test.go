package bustest_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	_ "modernc.org/sqlite"

	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
)

// withOutbox returns a bus, and a function that publishes through its outbox.
func withOutbox(t testing.TB, opts *bustest.Options) (*bustest.Bus, func(context.Context, int) error) {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "test.db")+"?_pragma=synchronous(OFF)")
	must(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { db.Close() })
	box, err := sqloutbox.New(t.Context(), db, nil)
	must(t, err)

	b := bustest.New(t, opts)
	b.Relay(box.Outbox)
	return b, func(ctx context.Context, n int) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it only fails after a commit
		if err := numbers.Publish(ctx, box.Tx(tx), n); err != nil {
			return err
		}
		return tx.Commit()
	}
}

func TestWaitFollowsAChainThroughAnOutbox(t *testing.T) {
	inAndOutOfBubble(t, func(t *testing.T) {
		b, commit := withOutbox(t, nil)
		must(t, numbers.Subscribe(t.Context(), b.Bus, "countdown", func(ctx context.Context, m handler.Message[int]) error {
			if m.Data == 0 {
				return nil
			}
			return commit(ctx, m.Data-1)
		}, nil))
		must(t, commit(t.Context(), 5))
		if got := data(bustest.Published(b, numbers)); !slices.Equal(got, []int{5, 4, 3, 2, 1, 0}) {
			t.Errorf("published %v", got)
		}
	})
}

func TestWaitSaysWhyAnOutboxIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := failureOf(t, func(t testing.TB) {
			b, commit := withOutbox(t, &bustest.Options{Queue: true, Timeout: 3 * time.Second})
			must(t, commit(t.Context(), 1))
			b.Wait()
		})
		if !strings.Contains(text, "rows wait in the outbox") || !strings.Contains(text, "no subscription") {
			t.Errorf("the failure is %q", text)
		}
	})
}
