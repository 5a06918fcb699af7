package parkingtest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lanebus/lanebus/internal/parking"
)

// matchesReference makes the same random calls of the store and of [parking.Memory].
func matchesReference(r *rig) {
	seed := rand.Uint64() //nolint:gosec // no secret
	r.Log("seed", seed)
	reference := newRig(r.T, &parking.Memory{}, r.sub)
	a, b := newCaller(r, seed), newCaller(reference, seed)
	for i := range 300 {
		what, got := a.call()
		_, want := b.call()
		r.want(fmt.Sprintf("call %d, %s", i, what), fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
		r.want(fmt.Sprintf("state after call %d, %s", i, what), r.state(), reference.state())
	}
}

func (r *rig) state() string {
	keys, err := r.lot.List(r.Context(), "", 100)
	r.must(err)
	for i := range keys {
		k := &keys[i]
		k.Oldest, k.ParkedAt, k.Due = k.Oldest.UTC(), time.Time{}, time.Time{}
	}
	return fmt.Sprintf("%+v %+v", r.usage(), keys)
}

type caller struct {
	*rig
	*rand.Rand
	position int64
}

func newCaller(r *rig, seed uint64) *caller {
	r.owner, _ = r.own(1)
	return &caller{rig: r, Rand: rand.New(rand.NewPCG(seed, 0))} //nolint:gosec // no secret
}

func pick[T any](c *caller, from ...T) T { return from[c.IntN(len(from))] }

func (c *caller) someKeys() []string {
	keys := []string{"a", "b", "c", "d"}
	c.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	return keys[:1+c.IntN(len(keys))]
}

func (c *caller) call() (what string, result any) {
	var err error
	ctx, keys, token, lease := c.Context(), c.someKeys(), 1+c.Int64N(2), pick(c, long, lapsed)
	switch c.IntN(12) {
	case 0:
		what = "own"
		c.owner, result = c.own(1)
	case 1, 2, 3:
		var appends []parking.Append
		for _, key := range keys {
			first := c.position - c.Int64N(8)
			appends = append(appends, parking.Append{
				Key: key, Owner: c.owner, Park: pick(c, nil, busy, failing, resting, fatal), Lease: pick(c, 0, 0, token),
				Entries: entries(first, first+c.Int64N(4), pick(c, true, true, false)),
			})
		}
		c.position += 2
		what = "append"
		result, err = c.lot.Append(ctx, appends, lease)
	case 4, 5:
		leased := c.lease(token, lease)
		slices.SortFunc(leased, func(a, b parking.Leased) int { return cmp.Compare(a.Key, b.Key) })
		what, result = "lease", leased
	case 6, 7, 8:
		var steps []parking.Step
		for _, key := range keys {
			steps = append(steps, parking.Step{
				Key: key, Token: token, Done: c.Int64N(12), Release: pick(c, nil, nil, nil, busy, failing, resting, fatal),
				Read: parking.Range{After: c.Int64N(6), Count: c.IntN(6), Bytes: c.IntN(9)},
			})
		}
		what = "sync"
		result, err = c.lot.Sync(ctx, steps, lease)
	case 9:
		what = "seize"
		result, err = c.lot.Seize(ctx, keys[0], token, lease)
	case 10:
		what = "wake"
		result, err = c.lot.WakeAll(ctx, pick(c, true, false))
	case 11:
		err = c.lot.Journal(ctx, []parking.Suspect{{Digest: digest(keys[0]), Key: keys[0], Strikes: c.IntN(4)}}, nil)
		what, result = "journal", c.suspects()
	}
	c.must(err)
	return what, result
}
