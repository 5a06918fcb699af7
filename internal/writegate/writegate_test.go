package writegate

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestBusyGateAdmitsOneAtATimeAndRestsAFifth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, start := gateOf(true, 0), time.Now()
		var inside atomic.Int32
		var writers sync.WaitGroup
		for range 1000 {
			writers.Go(func() {
				turn, err := gate.Enter(t.Context(), false)
				if err != nil {
					t.Error(err)
					return
				}
				defer turn.Leave()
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
		gate := gateOf(true, 0)
		refused := func(when string) {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			if _, err := gate.Enter(ctx, false); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("%s: %v", when, err)
			}
		}
		turn := enter(t, gate)
		time.Sleep(time.Second)
		refused("behind another")
		turn.Leave()
		refused("during the rest")
		enter(t, gate)
	})
}

// gateOf returns the gate of a new pool whose connections are all in use.
func gateOf(oneWriter bool, limit int) *Gate {
	return For(new(sync.Map), oneWriter, func() Usage { return Usage{InUse: limit, Open: 3, Limit: limit} })
}

func enter(t *testing.T, gate *Gate) *Turn {
	t.Helper()
	turn, err := gate.Enter(t.Context(), false)
	if err != nil {
		t.Fatal(err)
	}
	return turn
}

// admitted counts how many more can enter, up to 200, and lets them leave.
func admitted(t *testing.T, gate *Gate) (n int) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	for ; n < 200; n++ {
		turn, err := gate.Enter(ctx, false)
		if err != nil {
			break
		}
		defer turn.Leave()
	}
	return n
}

func TestPartOfThePoolStaysFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for limit, want := range map[int]int{0: 200, 1: 1, 2: 1, 4: 3, 8: 6, 20: 16, 100: 96} {
			if got := admitted(t, gateOf(false, limit)); got != want {
				t.Errorf("a pool of %d admits %d, want %d", limit, got, want)
			}
		}
	})
}

func TestRefusalCapsThePoolForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := gateOf(false, 0)
		gate.SetServerLimit(20)
		gate.Refused()
		during := admitted(t, gate)
		time.Sleep(refusalLasts)
		if after := admitted(t, gate); during != 2 || after != 16 {
			t.Errorf("it admits %d and then %d, want 2 and 16", during, after)
		}
	})
}

func TestDeadlockOnThePoolIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := gateOf(false, 1)
		enter(t, gate)
		if _, err := gate.Enter(t.Context(), false); err == nil || !strings.Contains(err.Error(), "pool is in use: it has 1") {
			t.Errorf("got %v", err)
		}
	})
}

func TestRunningAloneWaitsForOthersButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := gateOf(false, 8)
		time.AfterFunc(time.Second, enter(t, gate).Leave)
		turn, err := gate.Enter(t.Context(), true)
		if err != nil || !turn.Alone() || admitted(t, gate) > 0 {
			t.Fatalf("it does not run alone: %v", err)
		}
		turn.Leave()
		enter(t, gate)
		if turn, err := gate.Enter(t.Context(), true); err != nil || turn.Alone() {
			t.Errorf("it does not run beside a handler that hangs: %v", err)
		}
	})
}
