package writegate

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/internal/database"
)

func TestBusyGateAdmitsOneAtATimeAndRestsAFifth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, start := For(database.SQLite), time.Now()
		var inside atomic.Int32
		var writers sync.WaitGroup
		for range 1000 {
			writers.Go(func() {
				if err := gate.Enter(t.Context()); err != nil {
					t.Error(err)
					return
				}
				defer gate.Leave()
				if inside.Add(1) > 1 {
					t.Error("two transactions at once")
				}
				time.Sleep(time.Millisecond)
				inside.Add(-1)
			})
		}
		writers.Wait()
		if took := time.Since(start); took < 1240*time.Millisecond || took > 1250*time.Millisecond {
			t.Errorf("a second of work took %v, want 1.25 s", took)
		}
	})
}

func TestWaitingObeysItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := For(database.SQLite)
		refused := func(when string) {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			if err := gate.Enter(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("%s: %v", when, err)
			}
		}
		if err := gate.Enter(t.Context()); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		refused("behind another")
		gate.Leave()
		refused("during the rest")
		if err := gate.Enter(t.Context()); err != nil {
			t.Fatal(err)
		}
	})
}
