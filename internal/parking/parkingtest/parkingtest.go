// Package parkingtest checks a store against the contract of package parking.
package parkingtest

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/lanebus/lanebus/internal/parking"
)

// Run checks store, which may hold other subscriptions.
func Run(t *testing.T, store parking.Store) {
	for name, check := range map[string]func(*rig){
		"a key's life":                     keysLife,
		"owners":                           owners,
		"copies":                           copies,
		"leases":                           leases,
		"longest due first":                longestDueFirst,
		"operators":                        operators,
		"suspects":                         suspects,
		"odd keys and payloads":            oddKeysAndPayloads,
		"many keys at once":                manyKeys,
		"subscriptions are apart":          subscriptionsApart,
		"random calls match the reference": matchesReference,
		"append against the last drain":    appendAgainstLastDrain,
		"own against an append":            ownAgainstAppend,
		"crossing calls":                   crossingCalls,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(newRig(t, store, parking.Subscription{Topic: "orders", Name: rand.Text()}))
		})
	}
}

const (
	long = time.Hour

	// lapsed is a lease that has run out as soon as it is taken.
	lapsed = -time.Second
)

var (
	busy    = &parking.Rest{State: parking.State{Reason: parking.ReasonBusy}}
	failing = &parking.Rest{State: parking.State{Reason: parking.ReasonFailing, Attempts: 3, Trials: 2, Error: `it's "no" \ $1 {keys} é`}}
	resting = &parking.Rest{State: failing.State, Delay: long}
	fatal   = &parking.Rest{State: parking.State{Reason: parking.ReasonFatal, Attempts: 1}}

	all   = parking.Range{Count: math.MaxInt, Bytes: math.MaxInt}
	epoch = time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC)
)

// rig is a lot whose partition 0 has an owner.
type rig struct {
	*testing.T
	store parking.Store
	sub   parking.Subscription
	lot   parking.Lot
	owner parking.Owner
}

func newRig(t *testing.T, store parking.Store, sub parking.Subscription) *rig {
	r := &rig{T: t, store: store, sub: sub, lot: store.Lot(sub)}
	r.owner, _ = r.own(0)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) want(what string, got, want any) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Fatalf("%s: got %.600s, want %.600s", what, fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

func (r *rig) own(partition int) (o parking.Owner, unclean bool) {
	r.Helper()
	o = parking.Owner{Partition: partition, Token: parking.NewToken()}
	unclean, err := r.lot.Own(r.Context(), o)
	r.must(err)
	return o, unclean
}

// entries returns the messages at positions first to last. Each payload is its position.
func entries(first, last int64, redelivered bool) (list []parking.Entry) {
	for n := first; n <= last; n++ {
		payload := fmt.Appendf(nil, "%d", n)
		list = append(list, parking.Entry{
			Position: n, Digest: digest(string(payload)), Redelivered: redelivered, Time: epoch.Add(time.Duration(n) * time.Second), Payload: payload,
		})
	}
	return list
}

func digest(text string) parking.Digest {
	sum := sha256.Sum256([]byte(text))
	return parking.Digest(sum[:])
}

func (r *rig) append(a parking.Append) parking.Appended {
	r.Helper()
	if a.Owner == (parking.Owner{}) {
		a.Owner = r.owner
	}
	results, err := r.lot.Append(r.Context(), []parking.Append{a}, long)
	r.must(err)
	return results[0]
}

func (r *rig) park(key string, rest *parking.Rest, messages int64) {
	r.Helper()
	r.want("park", r.append(parking.Append{Key: key, Park: rest, Entries: entries(1, messages, false)}), parking.Appended{})
}

func (r *rig) lease(token int64, d time.Duration) []parking.Leased {
	r.Helper()
	leased, err := r.lot.Lease(r.Context(), parking.LeaseRequest{Token: token, Duration: d, Busy: 10_000, Failing: 10_000})
	r.must(err)
	return leased
}

func (r *rig) sync(step parking.Step) parking.Synced {
	r.Helper()
	results, err := r.lot.Sync(r.Context(), []parking.Step{step}, long)
	r.must(err)
	return results[0]
}

func (r *rig) seize(key string, token int64) parking.Seized {
	r.Helper()
	seized, err := r.lot.Seize(r.Context(), key, token, long)
	r.must(err)
	return seized
}

func (r *rig) find(key string) parking.Key {
	r.Helper()
	k, found, err := r.lot.Find(r.Context(), key)
	r.must(err)
	r.want("found", found, k.Messages > 0)
	return k
}

func (r *rig) usage() parking.Usage {
	r.Helper()
	u, _, err := r.lot.Status(r.Context(), nil)
	r.must(err)
	u.Oldest = u.Oldest.UTC()
	return u
}

func (r *rig) read(key string, span parking.Range) []parking.Stored {
	r.Helper()
	stored, err := r.lot.Read(r.Context(), key, span)
	r.must(err)
	return stored
}

// texts joins the payloads with spaces.
func texts(stored []parking.Stored) string {
	var text []byte
	for _, m := range stored {
		text = append(append(text, ' '), m.Payload...)
	}
	return string(text[min(len(text), 1):])
}
