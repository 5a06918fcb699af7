package lanes

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/transports"
)

func TestALateLaneCatchesUpUnlessItKeepsFailing(t *testing.T) {
	for name, c := range map[string]struct {
		failures int
		want     string
	}{
		"no failure":   {0, "abcd abcd abcd abcd"},
		"one failure":  {1, "Abcd baac dbac dbac d"},
		"two failures": {2, "Abcd bAcd bcd baaaacd"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var order strings.Builder // a failure is in upper case
				s := New(Config{
					KeyOf:     func(d *transports.Delivery) string { return d.Key },
					Listeners: 1, Window: 16, MaxBytes: 1 << 20, DrainTimeout: time.Hour,
					Runner: runnerFunc(func(job *Job) {
						time.Sleep(time.Second)
						it := job.Items[0]
						if it.Position == 0 && it.Attempts < c.failures {
							order.WriteString(strings.ToUpper(it.Key))
							job.Results[0] = Result{Verdict: Retry, Delay: 3500 * time.Millisecond}
							return
						}
						order.WriteString(it.Key)
						job.Results[0].Verdict = Handled
					}),
				})
				deliveries := make([]transports.Delivery, 16)
				for i := range deliveries {
					deliveries[i].Position, deliveries[i].Key = int64(i), "abcd"[i%4:][:1]
				}
				s.Own(t.Context(), 0, 0).Offer(deliveries)
				time.Sleep(time.Minute)
				<-s.Stop()
				if want := strings.ReplaceAll(c.want, " ", ""); order.String() != want {
					t.Errorf("the keys ran as %s, want %s", &order, want)
				}
			})
		})
	}
}
