package lanes

import (
	"testing"
	"time"

	"github.com/lanebus/lanebus/transports"
)

type runnerFunc func(*Job)

func (f runnerFunc) Run(job *Job) { f(job) }
func (runnerFunc) Exited(*Job)    {}

// A batch keeps a key's order by SameLane, which it calls with no lock while a
// hand-over takes the rest of the lane away. The race detector is the judge.
func TestHandOverLeavesRunningItemsInTheirLane(t *testing.T) {
	started, revoked := make(chan struct{}), make(chan struct{})
	s := New(Config{
		KeyOf:     func(*transports.Delivery) string { return "key" },
		Listeners: 1, Window: 3, MaxBytes: 1 << 20, BatchSize: 2, DrainTimeout: time.Hour,
		Runner: runnerFunc(func(job *Job) {
			close(started)
			if !job.Items[0].SameLane(job.Items[1]) {
				t.Error("two messages of one key seemed to be in different lanes")
			}
			<-revoked
		}),
	})
	w := s.Own(t.Context(), 0, 0)
	w.Offer([]transports.Delivery{{Position: 0}, {Position: 1}, {Position: 2}})
	<-started
	w.Revoke()
	close(revoked)
	<-s.Stop()
}
