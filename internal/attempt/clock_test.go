package attempt

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausedTimeIsNotCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		clock := StartClock(t.Context(), 10*time.Second)
		defer clock.Stop()
		child, cancel := context.WithCancel(clock)
		defer cancel()

		time.Sleep(4 * time.Second)
		first, second := Pause(child), Pause(child)
		time.Sleep(time.Minute)
		first()
		first()
		time.Sleep(time.Minute)
		if deadline, _ := child.Deadline(); time.Until(deadline) != 6*time.Second {
			t.Errorf("%v is left during the pause, want 6s", time.Until(deadline))
		}
		second()
		<-child.Done()
		if got, want := time.Since(began), 2*time.Minute+10*time.Second; got != want {
			t.Errorf("it ended after %v, want %v", got, want)
		}
		for _, err := range []error{clock.Err(), child.Err(), context.Cause(clock), context.Cause(child)} {
			if err != context.DeadlineExceeded { //nolint:errorlint // callers compare it so
				t.Errorf("got %v, want the error of a timeout", err)
			}
		}
	})
}

func TestPausedClockEndsWithItsParent(t *testing.T) {
	lost := errors.New("lost")
	parent, cancel := context.WithCancelCause(t.Context())
	clock := StartClock(parent, time.Hour)
	defer clock.Stop()
	defer Pause(clock)()
	cancel(lost)
	<-clock.Done()
	if !errors.Is(clock.Err(), context.Canceled) || !errors.Is(context.Cause(clock), lost) {
		t.Errorf("got %v, caused by %v; want the parent's", clock.Err(), context.Cause(clock))
	}
}
