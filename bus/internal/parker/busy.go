package parker

import (
	"cmp"
	"slices"
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
)

const (
	// fewKeys is the most keys that are not a spread, however evenly they come:
	// they are as likely to be hot ones in front of others.
	fewKeys = 4

	// worthParking is the least backlog that is worth a row, unless it is half the window.
	worthParking = 8

	// doubtTime is how long a key that is nearly alone must stay so, since the
	// other partitions' messages may be just about to come.
	doubtTime = 50 * time.Millisecond
)

// picker finds the keys that hold others up, while listeners are idle.
type picker struct {
	doubtful map[string]time.Time // since when
}

// busyKeys returns those to park now.
//
// A long lane is not enough. Evenly spread keys drift apart in a window that is
// always full, and then one lane is long although the others are at work too.
// Parking it would pour the topic into the store and speed nothing up.
func (k *picker) busyKeys(p *lanes.Pressure, now time.Time) (keys []string) {
	before := k.doubtful
	k.doubtful = map[string]time.Time{}
	// When few keys are spread evenly, some partitions have just one.
	thinlySpread := p.RecentKeys > fewKeys && slices.ContainsFunc(p.Windows, func(w lanes.WindowPressure) bool {
		return w.RecentKeys > 1 && w.RecentKeys <= 2*fewKeys && !slices.ContainsFunc(w.Lanes, isBurst)
	})
	for _, w := range p.Windows {
		othersWait := 3*len(w.Lanes) <= w.RecentKeys
		for _, l := range w.Lanes {
			holds := func(parts int) bool { return parts*l.Messages >= w.Messages || parts*l.Bytes >= w.Bytes }
			switch {
			case l.Messages < 2, l.Messages < worthParking && !holds(2):
			case (othersWait || l.Failing) && holds(2*len(w.Lanes)), isBurst(l) && holds(8) && w.RecentKeys > 1:
				keys = append(keys, l.Key)
			case p.RecentKeys <= fewKeys && holds(2*len(w.Lanes)), w.RecentKeys == 1 && !thinlySpread:
				if k.doubtful[l.Key] = cmp.Or(before[l.Key], now); now.Sub(k.doubtful[l.Key]) >= doubtTime {
					keys = append(keys, l.Key)
				}
			}
		}
	}
	return keys
}

func isBurst(l lanes.LanePressure) bool { return l.Burst && l.Messages > 1 }
