package consume

import (
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lanebus/lanebus/transports"
)

func TestAcksCoverOnlyFinishedMessagesAndLeaveNoneBehind(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			a       = acks{prefetch: rapid.IntRange(1, 16).Draw(t, "prefetch")}
			p       = transports.Progress{Next: 1}
			unacked = map[int64]time.Time{} // as the broker sees it, with when each finished
			now     = time.Unix(1, 0)
			due     time.Time
		)
		ack := func(tag int64, multiple bool) error {
			if _, known := unacked[tag]; !known {
				t.Fatalf("tag %d is unknown to the broker, which would close the channel", tag)
			}
			for other, finished := range unacked {
				if other == tag || multiple && other < tag {
					if finished.IsZero() {
						t.Fatalf("tag %d was acknowledged unfinished", other)
					}
					delete(unacked, other)
				}
			}
			return nil
		}
		settle := func(all bool) {
			wait, _ := a.settle(&p, now, all, ack)
			p.Finished, due = nil, time.Time{}
			if wait > 0 {
				due = now.Add(wait)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"deliver": func(*rapid.T) {
				for len(unacked) < a.prefetch {
					unacked[p.Next], p.Unfinished = time.Time{}, append(p.Unfinished, p.Next)
					p.Next++
				}
			},
			"finish": func(t *rapid.T) {
				if len(p.Unfinished) > 0 {
					i := rapid.IntRange(0, len(p.Unfinished)-1).Draw(t, "which")
					unacked[p.Unfinished[i]], p.Finished = now, []int64{p.Unfinished[i]}
					p.Unfinished = slices.Delete(p.Unfinished, i, i+1)
					settle(false)
				}
			},
			"wait": func(t *rapid.T) {
				now = now.Add(time.Duration(rapid.IntRange(1, 12).Draw(t, "ms")) * time.Millisecond)
				if !due.IsZero() && !now.Before(due) {
					settle(true)
				}
			},
			"": func(t *rapid.T) {
				for finished := range maps.Values(unacked) {
					if !finished.IsZero() && (due.IsZero() || due.Sub(finished) > ackLimit) {
						t.Fatalf("a message that finished at %v is due to be acknowledged at %v", finished, due)
					}
				}
				if len(unacked) == a.prefetch && len(p.Unfinished) == 0 {
					t.Fatal("the whole prefetch has finished, and waits for a timer")
				}
			},
		})
	})
}

func TestAcksAreFewAndNeverLate(t *testing.T) {
	for name, c := range map[string]struct {
		gap  time.Duration
		want int
	}{
		"a burst, by quarters of the prefetch": {time.Microsecond, 1024 / 64},
		"a steady flow, by the time limit":     {ackLimit / 15, 1024 / 16},
	} {
		a, sent, now := acks{prefetch: 256}, 0, time.Unix(1, 0)
		for tag := int64(1); tag <= 1024; tag++ {
			now = now.Add(c.gap + 1)
			_, _ = a.settle(&transports.Progress{Finished: []int64{tag}, Next: tag + 1}, now, false, func(int64, bool) error {
				sent++
				return nil
			})
		}
		if sent != c.want {
			t.Errorf("%s: 1,024 messages took %d acknowledgements, want %d", name, sent, c.want)
		}
	}
}
