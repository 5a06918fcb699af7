package inbox_test

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
)

var pgxAndSQLite = []dbtest.Driver{dbtest.Pgx, dbtest.SQLite}

// runClaimed runs h once under a claim. A short lease also bounds the claiming, which a slow server can miss.
func runClaimed(ctx context.Context, in inbox, lease time.Duration, m raw, h handler.Raw) error {
	ran := false
	claim := idempotency.Middleware(in, &idempotency.Options{Lease: lease})(func(ctx context.Context, m raw) error {
		ran = true
		return h(ctx, m)
	})
	for failures := 1; ; failures++ {
		if err := claim(ctx, m); ran || err == nil || !retryPace.Wait(ctx, failures) {
			return err
		}
	}
}

func TestKilledHoldersClaimIsTakenOverWhenItsLeaseEnds(t *testing.T) {
	t.Parallel()
	if dbtest.InChild(t, func(db *dbtest.DB, _ []string) {
		claim := idempotency.Middleware(open(t, db), &idempotency.Options{Lease: 2 * time.Second})
		must(t, deliver(t.Context(), claim(func(context.Context, raw) error { dbtest.Hang("holding"); return nil }), message("m")))
	}) {
		return
	}
	dbtest.Each(t, pgxAndSQLite, func(t *testing.T, db *dbtest.DB) {
		in := open(t, db)
		holder := dbtest.Start(t, db)
		holder.Await(t, "holding")
		holder.Kill()
		leaseEnd, runs := db.Int(t, "SELECT held_until FROM lanebus_inbox"), 0

		const lease = time.Hour
		must(t, deliver(t.Context(), idempotency.Middleware(in, &idempotency.Options{Lease: lease})(func(context.Context, raw) error {
			runs++
			if taken := db.Int(t, "SELECT held_until FROM lanebus_inbox") - lease.Microseconds(); taken < leaseEnd {
				t.Errorf("the claim was taken %d µs before its lease ended", leaseEnd-taken)
			}
			return nil
		}), message("m")))
		if runs != 1 {
			t.Errorf("%d runs", runs)
		}
	})
}

func TestFrozenHolderWakesUpToACancelledContextAndNoClaim(t *testing.T) {
	t.Parallel()
	if dbtest.InChild(t, func(db *dbtest.DB, args []string) {
		err := runClaimed(t.Context(), open(t, db), 2*time.Second, message(args[0]), func(ctx context.Context, _ raw) error {
			fmt.Println("holding")
			<-ctx.Done()
			return map[string]error{"complete": nil, "release": ctx.Err()}[args[0]]
		})
		outcome, _ := handler.OutcomeOf(err)
		fmt.Println(outcome)
	}) {
		return
	}
	db := dbtest.New(t, dbtest.Pgx)
	claim := idempotency.Middleware(open(t, db), &idempotency.Options{Lease: time.Hour})
	for _, then := range []string{"complete", "release"} {
		holder := dbtest.Start(t, db, then)
		holder.Await(t, "holding")
		holder.Signal(t, syscall.SIGSTOP)
		must(t, deliver(t.Context(), claim(func(context.Context, raw) error {
			holder.Signal(t, syscall.SIGCONT)
			holder.Await(t, "unavailable")
			db.Want(t, 1, countMarks+" WHERE holder IS NOT NULL")
			return nil
		}), message(then)))
	}
}
