package consume

import (
	"cmp"
	"slices"
	"time"

	"github.com/lanebus/lanebus/transports"
)

const (
	// ackQuiet is how long finished messages wait for another to finish.
	ackQuiet = 10 * time.Millisecond

	// ackLimit is how long one waits at most, which bounds what a crash repeats.
	ackLimit = 100 * time.Millisecond
)

// acks decides when a channel's finished messages are acknowledged. A quorum
// queue writes each acknowledgement to its log and answers with as many
// deliveries as it frees, so a few large ones cost far less than many small ones.
type acks struct {
	prefetch int
	finished []finishedTag // oldest first
}

type finishedTag struct {
	tag int64
	at  time.Time
}

// settle takes in the progress and calls ack for what is due, or with all, for
// everything. It returns how soon to call it with all, or 0 if nothing waits.
//
// One acknowledgement covers all below the low watermark, and is due when a quarter of
// the prefetch has finished. What finished above it needs one each, so it
// waits for the watermark to catch up until it ties up three quarters.
func (a *acks) settle(p *transports.Progress, now time.Time, all bool, ack func(tag int64, multiple bool) error) (time.Duration, error) {
	for _, tag := range p.Finished {
		a.finished = append(a.finished, finishedTag{tag, now})
	}
	all = all || len(a.finished) > 0 && now.Sub(a.finished[0].at) >= ackLimit
	if all || 4*len(a.finished) >= a.prefetch {
		if tag := a.takeBelow(p.Floor()); tag > 0 {
			if err := ack(tag, true); err != nil {
				return 0, err
			}
		}
	}
	if all || 4*len(a.finished) >= 3*a.prefetch {
		slices.SortFunc(a.finished, func(x, y finishedTag) int { return cmp.Compare(x.tag, y.tag) }) // the broker searches from the oldest
		for _, f := range a.finished {
			if err := ack(f.tag, false); err != nil {
				return 0, err
			}
		}
		a.finished = a.finished[:0]
	}
	if len(a.finished) == 0 {
		return 0, nil
	}
	return min(ackQuiet, ackLimit-now.Sub(a.finished[0].at)), nil
}

// takeBelow removes the tags below watermark and returns the highest, or 0. It is
// not simply watermark - 1: a tag that was acknowledged singly would close the channel.
func (a *acks) takeBelow(watermark int64) (highest int64) {
	a.finished = slices.DeleteFunc(a.finished, func(f finishedTag) bool {
		if f.tag < watermark {
			highest = max(highest, f.tag)
		}
		return f.tag < watermark
	})
	return highest
}
