package parkingtest

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/lanebus/lanebus/internal/parking"
)

func keysLife(r *rig) {
	r.want("an empty lot", r.usage(), parking.Usage{})
	r.want("append to no key", r.append(parking.Append{Key: "a", Entries: entries(1, 1, false)}).Status, parking.Gone)
	r.park("a", failing, 8)
	r.append(parking.Append{Key: "a", Park: fatal, Entries: entries(9, 11, false)})
	r.want("usage", r.usage(), parking.Usage{Keys: 1, Failing: 1, Messages: 11, Bytes: 13, Due: 1, Oldest: epoch.Add(time.Second)})
	r.want("lease", r.lease(7, long), []parking.Leased{{Key: "a", State: failing.State}})

	r.want("count", texts(r.sync(parking.Step{Key: "a", Token: 7, Read: parking.Range{After: 1, Count: 2, Bytes: 99}}).Messages), "2 3")
	r.want("bytes", texts(r.read("a", parking.Range{After: 8, Count: 9, Bytes: 2})), "9 10")
	r.want("past the end", texts(r.read("a", parking.Range{After: math.MaxInt32, Count: 9, Bytes: 9})), "")
	r.want("state with nothing done", r.find("a").State, failing.State)

	r.want("rest", r.sync(parking.Step{Key: "a", Token: 7, Done: 10, Read: all}).Messages,
		[]parking.Stored{{Seq: 11, Digest: digest("11"), Payload: []byte("11")}})
	k := r.find("a")
	r.want("after progress", []any{k.State, k.Messages, k.Bytes, k.Oldest.UTC(), k.Leased}, []any{busy.State, int64(1), int64(2), epoch.Add(11 * time.Second), true})
	if age := time.Since(k.ParkedAt); age.Abs() > long {
		r.Fatalf("it was parked %v ago", age)
	}

	r.want("last message", r.sync(parking.Step{Key: "a", Token: 7, Done: math.MaxInt64, Release: busy}), parking.Synced{Status: parking.Gone})
	r.want("usage at the end", r.usage(), parking.Usage{})
	r.want("append after the end", r.append(parking.Append{Key: "a", Entries: entries(12, 12, false)}).Status, parking.Gone)
	r.park("a", busy, 1)
	r.want("parked again", r.read("a", all)[0].Seq, int64(1))
	r.want("the old lease", r.sync(parking.Step{Key: "a", Token: 7, Done: 1}).Status, parking.Displaced)
}

func owners(r *rig) {
	other, unclean := r.own(1)
	r.want("a first owner is unclean", unclean, false)
	next, unclean := r.own(0)
	r.want("after a crash, unclean", unclean, true)
	r.must(r.lot.Disown(r.Context(), r.owner))
	_, displaced, err := r.lot.Status(r.Context(), []parking.Owner{r.owner, other, next})
	r.must(err)
	r.want("displaced", displaced, []parking.Owner{r.owner})

	one := entries(1, 1, false)
	results, err := r.lot.Append(r.Context(), []parking.Append{
		{Key: "a", Owner: r.owner, Park: busy, Entries: one}, {Key: "b", Owner: other, Park: busy, Entries: one},
		{Key: "c", Owner: next, Entries: one}, {Key: "d", Owner: parking.Owner{Partition: 2, Token: next.Token}, Park: busy, Entries: one},
	}, long)
	r.must(err)
	r.want("results", results, []parking.Appended{{Status: parking.Displaced}, {}, {Status: parking.Gone}, {Status: parking.Displaced}})
	r.want("keys", r.usage().Keys, int64(1))

	r.must(r.lot.Disown(r.Context(), next))
	r.want("append after leaving", r.append(parking.Append{Key: "b", Owner: next, Entries: one}).Status, parking.Displaced)
	_, unclean = r.own(0)
	r.want("after a clean stop, unclean", unclean, false)
}

func copies(r *rig) {
	r.park("a", busy, 3)
	add := func(list []parking.Entry, want string) {
		r.Helper()
		r.append(parking.Append{Key: "a", Entries: list})
		r.want("queue", texts(r.read("a", all)), want)
		r.want("bytes", r.find("a").Bytes, int64(len(want)+1)/2)
	}
	add(entries(1, 3, false), "1 2 3")
	add(entries(2, 4, false), "1 2 3 4")
	r.owner, _ = r.own(0)
	add(entries(1, 2, true), "1 2 3 4")
	add(slices.Concat(entries(3, 5, true), entries(1, 1, true)), "1 2 3 4 5 1")
	r.owner, _ = r.own(0)
	add(slices.Concat(entries(2, 2, true), entries(3, 3, false), entries(4, 4, true)), "1 2 3 4 5 1 3 4")
}

func leases(r *rig) {
	r.park("a", busy, 2)
	r.park("fatal", fatal, 1)
	r.park("later", resting, 1)
	r.want("first", r.lease(1, lapsed), []parking.Leased{{Key: "a", State: busy.State}})
	r.want("a lease that ran out still holds", r.sync(parking.Step{Key: "a", Token: 1}).Status, parking.OK)
	r.want("while renewed", len(r.lease(2, long)), 0)
	r.want("by an append", r.append(parking.Append{Key: "a", Lease: 2, Entries: entries(3, 3, false)}), parking.Appended{})
	_, err := r.lot.Sync(r.Context(), []parking.Step{{Key: "a", Token: 1}}, lapsed)
	r.must(err)
	r.want("taken over", r.lease(2, long), []parking.Leased{{Key: "a", State: busy.State, Unclean: true}})
	r.want("the loser", r.sync(parking.Step{Key: "a", Token: 1, Done: 3, Read: all}), parking.Synced{Status: parking.Displaced})
	r.want("release", r.sync(parking.Step{Key: "a", Token: 2, Done: 1, Release: failing, Read: all}), parking.Synced{})
	r.want("after a release", r.lease(3, long), []parking.Leased{{Key: "a", State: failing.State}})
	r.sync(parking.Step{Key: "a", Token: 3, Release: resting})
	r.want("while it rests", len(r.lease(4, long)), 0)
	r.want("queue", texts(r.read("a", all)), "2 3")

	r.want("parked under a lease", r.append(parking.Append{Key: "b", Park: busy, Lease: 5, Entries: entries(1, 1, false)}), parking.Appended{Leased: true})
	r.want("due", r.usage().Due, int64(0))
	r.want("its holder", r.sync(parking.Step{Key: "b", Token: 5, Done: 1}).Status, parking.Gone)
}

func longestDueFirst(r *rig) {
	for i, key := range []string{"b3", "f3", "b2", "f2", "b1", "f1"} {
		r.park(key, &parking.Rest{State: []*parking.Rest{busy, failing}[i%2].State, Delay: -long * time.Duration(i)}, 1)
	}
	leased, err := r.lot.Lease(r.Context(), parking.LeaseRequest{Token: 1, Duration: long, Busy: 2, Failing: 1})
	r.must(err)
	r.want("leased", leased, []parking.Leased{{Key: "f1", State: failing.State}, {Key: "b1", State: busy.State}, {Key: "b2", State: busy.State}})
}

func operators(r *rig) {
	r.want("no key", r.seize("a", 9), parking.Seized{Status: parking.Gone})
	r.park("a", busy, 1)
	r.lease(1, long)
	r.want("held", r.seize("a", 9), parking.Seized{Status: parking.Busy, State: busy.State})
	r.want("the holder hears", r.sync(parking.Step{Key: "a", Token: 1}).Wanted, true)
	r.sync(parking.Step{Key: "a", Token: 1, Release: failing})
	r.want("a wanted key", len(r.lease(2, long)), 0)
	r.want("released", r.seize("a", 9), parking.Seized{State: failing.State})
	r.want("no longer wanted", r.sync(parking.Step{Key: "a", Token: 9}), parking.Synced{})
	r.sync(parking.Step{Key: "a", Token: 9, Release: resting})

	r.park("fatal", fatal, 1)
	wakeAll := func(fatal bool) int {
		n, err := r.lot.WakeAll(r.Context(), fatal)
		r.must(err)
		return n
	}
	r.want("failing keys", wakeAll(false), 1)
	r.want("woken", r.lease(3, long), []parking.Leased{{Key: "a", State: failing.State}})
	r.want("with fatal keys", wakeAll(true), 2)
	r.want("woken", r.lease(4, long), []parking.Leased{{Key: "fatal", State: parking.State{Reason: parking.ReasonFailing, Attempts: 1}, Unclean: true}})
}

func (r *rig) suspects() []parking.Suspect {
	r.Helper()
	list, err := r.lot.Suspects(r.Context())
	r.must(err)
	slices.SortFunc(list, func(a, b parking.Suspect) int { return bytes.Compare(a.Digest[:], b.Digest[:]) })
	return list
}

func suspects(r *rig) {
	of := func(n byte, key string, strikes int) parking.Suspect {
		return parking.Suspect{Digest: parking.Digest{n}, Key: key, Strikes: strikes}
	}
	r.must(r.lot.Journal(r.Context(), []parking.Suspect{of(1, "a", 0), of(2, "b", 3), of(3, "c", 0), of(4, "", 0)}, nil))
	r.must(r.lot.Journal(r.Context(), []parking.Suspect{of(1, "a", 3)}, []parking.Digest{{3}, {9}}))
	r.park("a", fatal, 1)
	r.park("b", resting, 1)
	for key, want := range map[string]bool{"a": true, "b": true, "c": false} {
		found, err := r.lot.Wake(r.Context(), key)
		r.must(err)
		r.want("wake "+key, found, want)
	}
	r.want("after waking", r.suspects(), []parking.Suspect{of(1, "a", 1), of(2, "b", 3), of(4, "", 0)})
	r.want("woken", len(r.lease(1, long)), 2)
	r.sync(parking.Step{Key: "b", Token: 1, Done: 1})
	r.want("after a drain", r.suspects(), []parking.Suspect{of(1, "a", 1), of(4, "", 0)})
}

func random(n int) string {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return string(b)
}

func oddKeysAndPayloads(r *rig) {
	stem := random(20_000)
	keys := []string{"\x00", "\x00\x00", "a\x00b", "\xff\xfe", `'; --"\x41 $1`, "A", "a", "é", stem[:255], stem[:256], stem[:257], stem, random(1 << 20)}
	for i := range 8 {
		keys = append(keys, stem+fmt.Sprint(i))
	}
	payloads := []string{"", "\x00'\\", random(1 << 20)}
	for i, key := range keys {
		e := entries(1, 1, false)
		e[0].Payload, e[0].Time = []byte(payloads[i%3]), time.Date(1+9998*(i%2), 2, 1, 0, 0, 0, 0, time.UTC)
		r.want("park", r.append(parking.Append{Key: key, Park: busy, Entries: e}), parking.Appended{})
		r.want("payload", texts(r.read(key, parking.Range{Count: 1, Bytes: 1})) == payloads[i%3], true)
		r.want("time", r.find(key).Oldest.UTC(), e[0].Time)
		r.must(r.lot.Journal(r.Context(), []parking.Suspect{{Digest: digest(key), Key: key}}, nil))
	}
	slices.Sort(keys)
	var listed []string
	for after := ""; ; after = listed[len(listed)-1] {
		page, err := r.lot.List(r.Context(), after, 3)
		if r.must(err); len(page) == 0 {
			break
		}
		for _, k := range page {
			listed = append(listed, k.Key)
		}
	}
	r.want("listed in order", slices.Equal(listed, keys), true)
	r.want("keys", slices.Equal(r.keys(), keys), true)
	for _, k := range r.lease(1, long) {
		r.want("drain", r.sync(parking.Step{Key: k.Key, Token: 1, Done: 1}).Status, parking.Gone)
	}
	r.want("left", []int{len(r.keys()), len(r.suspects())}, []int{0, 0})
}

func (r *rig) keys() []string {
	r.Helper()
	keys, err := r.lot.Keys(r.Context())
	r.must(err)
	slices.Sort(keys)
	return keys
}

func manyKeys(r *rig) {
	const n = 2500
	var (
		appends []parking.Append
		steps   []parking.Step
	)
	for i := range int64(n) {
		key := fmt.Sprint(i)
		appends = append(appends, parking.Append{Key: key, Owner: r.owner, Park: resting, Entries: entries(i, i+1, false)})
		steps = append(steps, parking.Step{Key: key, Token: 1, Done: 1, Read: all})
	}
	_, err := r.lot.Append(r.Context(), appends, long)
	r.must(err)
	woken, err := r.lot.WakeAll(r.Context(), false)
	r.must(err)
	r.want("woken and leased", []int{woken, len(r.lease(1, long))}, []int{n, n})
	results, err := r.lot.Sync(r.Context(), steps, long)
	r.must(err)
	for i, result := range results {
		r.want("second message", texts(result.Messages), fmt.Sprint(i+1))
	}
}

func subscriptionsApart(r *rig) {
	name := r.sub.Name
	rigs := []*rig{r}
	for _, sub := range []parking.Subscription{
		{Topic: "order", Name: "s" + name}, {Topic: "orders", Name: name, Variant: "\x00\xff'" + strings.Repeat("v", 9000)},
	} {
		rigs = append(rigs, newRig(r.T, r.store, sub))
	}
	for i, each := range rigs {
		each.park("a", busy, int64(i+1))
		r.must(each.lot.Journal(r.Context(), []parking.Suspect{{Key: "a"}}, nil))
	}
	r.must(r.lot.Remove(r.Context()))
	r.want("removed", []any{r.usage(), len(r.suspects()), len(r.read("a", all))}, []any{parking.Usage{}, 0, 0})
	r.want("its owner", r.append(parking.Append{Key: "a", Park: busy, Entries: entries(1, 1, false)}).Status, parking.Displaced)
	for i, other := range rigs[1:] {
		r.want("another", []int{len(other.read("a", all)), len(other.suspects()), len(other.lease(1, long))}, []int{i + 2, 1, 1})
	}
}
