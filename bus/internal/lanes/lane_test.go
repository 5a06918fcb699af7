package lanes

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/transports"
)

// turns gives one listener a message for each letter of keys. Each takes a
// second, and the first fails that many times, with that delay. It returns the
// order of the attempts, with failures in upper case.
func turns(t *testing.T, keys string, failures int, delay time.Duration) string {
	var order strings.Builder
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{
			KeyOf:     func(d *transports.Delivery) string { return d.Key },
			Listeners: 1, Window: len(keys), MaxBytes: 1 << 20, DrainTimeout: time.Hour,
			Runner: runnerFunc(func(job *Job) {
				time.Sleep(time.Second)
				it := job.Items[0]
				if it.Position == 0 && it.Attempts < failures {
					order.WriteString(strings.ToUpper(it.Key))
					job.Results[0] = Result{Verdict: Retry, Delay: delay}
					return
				}
				order.WriteString(it.Key)
				job.Results[0].Verdict = Handled
			}),
		})
		deliveries := make([]transports.Delivery, len(keys))
		for i := range deliveries {
			deliveries[i].Position, deliveries[i].Key = int64(i), keys[i:i+1]
		}
		s.Own(t.Context(), 0, 0).Offer(deliveries)
		time.Sleep(time.Hour)
		<-s.Stop()
	})
	return order.String()
}

func TestALateLaneCatchesUpUnlessItKeepsFailing(t *testing.T) {
	for failures, want := range []string{"abcdabcdabcdabcd", "Abcdbaacdbacdbacd", "AbcdbAcdbcdbaaaacd"} {
		if got := turns(t, strings.Repeat("abcd", 4), failures, 3500*time.Millisecond); got != want {
			t.Errorf("with %d failures the keys ran as %s, want %s", failures, got, want)
		}
	}
}

func TestALateLanesBacklogDoesNotStarveQuietKeys(t *testing.T) {
	got := turns(t, strings.Repeat("a", 100)+"xyz", 1, 500*time.Millisecond)
	if want := "Ax" + strings.Repeat("a", catchUpTurns) + "yza"; !strings.HasPrefix(got, want) {
		t.Errorf("the keys ran as %s, want %s first", got, want)
	}
}
