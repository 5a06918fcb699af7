package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/internal/parking"
)

// BenchmarkParking times each call with 1,000,000 messages parked under 100,000 keys.
func BenchmarkParking(b *testing.B) {
	for _, driver := range []dbtest.Driver{dbtest.Pgx, dbtest.SQLite} {
		b.Run(string(driver), func(b *testing.B) {
			lot := owned(b, openParking(b, dbtest.New(b, driver), nil))
			fill(b, lot, 100_000, 10, busy)
			timed := func(name string, call func() error) {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						must(b, call())
					}
				})
			}
			ctx, position := b.Context(), int64(10)
			for _, keys := range []int{1, 64} {
				timed(fmt.Sprintf("append 128 messages to %d keys", keys), func() error {
					var appends []parking.Append
					for i := range keys {
						appends = append(appends, parking.Append{Key: fmt.Sprint(i), Owner: owner, Lease: 1, Entries: entriesFrom(position, 128/keys)})
					}
					position += 128
					_, err := lot.Append(ctx, appends, time.Hour)
					return err
				})
				done := int64(0)
				timed(fmt.Sprintf("sync %d keys", keys), func() error {
					var steps []parking.Step
					for i := range keys {
						steps = append(steps, parking.Step{Key: fmt.Sprint(i), Token: 1, Done: done, Read: parking.Range{After: done, Count: 128 / keys, Bytes: 1 << 20}})
					}
					done++
					_, err := lot.Sync(ctx, steps, time.Hour)
					return err
				})
			}
			timed("lease 64 keys", func() error {
				_, err := lot.Lease(ctx, parking.LeaseRequest{Token: 2, Duration: time.Nanosecond, Busy: 64, Failing: 16})
				return err
			})
			timed("list 100 keys", func() error {
				_, err := lot.List(ctx, "5", 100)
				return err
			})
			timed("journal", func() error { return lot.Journal(ctx, []parking.Suspect{{Key: "a"}}, []parking.Digest{{1}}) })
			timed("status", func() error {
				_, _, err := lot.Status(ctx, []parking.Owner{owner})
				return err
			})
		})
	}
}
