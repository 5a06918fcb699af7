//go:build chaos

package inbox_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/idempotency/sqlinbox"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
)

func TestTableLevelsOffUnderSteadyLoad(t *testing.T) {
	const (
		messages  = 100_000
		listeners = 16
		retention = 500 * time.Millisecond
	)
	dbtest.Each(t, pgxAndSQLite, func(t *testing.T, db *dbtest.DB) {
		in, err := tryOpen(t.Context(), db, sqlinbox.Options{Retention: retention})
		must(t, err)
		h := in.transactional(func(context.Context, dbtest.Tx, raw) error { return nil }, nil)
		var next atomic.Int64
		for round := int64(1); round <= 10; round++ {
			concurrently(t, listeners, func(int) error {
				for n := next.Add(1); n <= round*messages/10; n = next.Add(1) {
					if err := h(t.Context(), message(fmt.Sprintf("%09d", n))); err != nil {
						return err
					}
				}
				return nil
			})
			// Counting what had expired when the 1,000th-newest mark was written makes the machine's speed irrelevant.
			overdue := db.Int(t, fmt.Sprintf("%s WHERE expires_at < (SELECT expires_at FROM lanebus_inbox ORDER BY expires_at DESC LIMIT 1 OFFSET 1000) - %d",
				countMarks, retention.Microseconds()))
			rows := db.Int(t, countMarks)
			t.Logf("after %d messages: %d rows, %d overdue", next.Load(), rows, overdue)
			if overdue > 2000 {
				t.Fatal("expiry has fallen behind")
			}
		}
	})
}
