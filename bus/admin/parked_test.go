package admin_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

var (
	entries = bus.Topic[string]{Name: "entries", Key: func(text string) string { return text[:1] }}
	ledger  = admin.Subscription{Topic: "entries", Name: "ledger"}
	errDown = errors.New("it is down")
)

// faultyStore has one lot, whose Status and deletions can fail.
type faultyStore struct {
	parkingLot
	noStatus, noDelete bool
}

type parkingLot = parking.Lot

func (s *faultyStore) Lot(parking.Subscription) parking.Lot { return faultyLot{s.parkingLot, s} }
func (s *faultyStore) ParkingHandle() bus.ParkingHandle {
	return bus.ParkingHandle(parking.NewHandle(s))
}

type faultyLot struct {
	parking.Lot
	store *faultyStore
}

func (l faultyLot) Status(ctx context.Context, owners []parking.Owner) (parking.Usage, []parking.Owner, error) {
	if l.store.noStatus {
		return parking.Usage{}, nil, errDown
	}
	return l.Lot.Status(ctx, owners)
}

func (l faultyLot) Sync(ctx context.Context, steps []parking.Step, lease time.Duration) ([]parking.Synced, error) {
	if l.store.noDelete && steps[0].Done > 0 {
		return nil, errDown
	}
	return l.Lot.Sync(ctx, steps, lease)
}

type noDeadLetters struct{ transports.Transport }

func (noDeadLetters) DeadLetter(context.Context, transports.Subscription, transports.Message) error {
	return errDown
}

// books is a running member whose handler fails on a text that ends in "!".
type books struct {
	*testing.T
	b *bustest.Bus

	mu      sync.Mutex
	judge   func(string) error
	handled []string
}

func withBooks(t *testing.T, test func(*books)) {
	synctest.Test(t, func(t *testing.T) {
		k := &books{T: t, b: bustest.New(t, nil)}
		k.ok(entries.Subscribe(t.Context(), k.b.Bus, "ledger", func(_ context.Context, m handler.Message[string]) (err error) {
			k.mu.Lock()
			judge := k.judge
			k.mu.Unlock()
			if judge != nil {
				err = judge(m.Data)
			} else if strings.HasSuffix(m.Data, "!") {
				err = errors.New("declined")
			}
			k.mu.Lock()
			defer k.mu.Unlock()
			if err == nil {
				k.handled = append(k.handled, m.Data)
			}
			return err
		}, &bus.SubscribeOptions{Parking: k.b}))
		test(k)
	})
}

func (k *books) ok(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

func (k *books) is(got, want any) {
	k.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		k.Fatalf("got  %v\nwant %v", got, want)
	}
}

func (k *books) fails(err, want error, mention string) {
	k.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), mention) {
		k.Fatalf("got %v, want %v and %q", err, want, mention)
	}
}

func (k *books) judgeBy(judge func(string) error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.judge = judge
}

func (k *books) send(texts ...string) {
	k.ok(entries.Publish(k.Context(), k.b, texts...))
	k.b.Wait()
}

func (k *books) parked() (all []string) {
	for key, err := range admin.ParkedKeys(k.Context(), k.b.Bus, nil, ledger) {
		k.ok(err)
		all = append(all, fmt.Sprint(key.Key, "/", key.Reason, "/", key.Messages, "/", key.Error))
	}
	return all
}

func (k *books) messages(key string) (all []admin.ParkedMessage) {
	for m, err := range admin.ParkedMessages(k.Context(), nil, k.b, ledger, key) {
		k.ok(err)
		all = append(all, m)
	}
	return all
}

func (k *books) lot() parking.Lot {
	return parking.Handle(k.b.ParkingHandle()).Store().Lot(parking.Subscription{Topic: ledger.Topic, Name: ledger.Name})
}

func TestAParkedKeyIsListedShownAndRetried(t *testing.T) {
	withBooks(t, func(k *books) {
		texts := []string{"a!"}
		for n := range 600 {
			texts = append(texts, fmt.Sprint("a", n))
		}
		k.send(append(texts, "b!", "c!")...)
		k.is(k.parked(), "[a/failing/601/declined b/failing/1/declined c/failing/1/declined]")
		for i, m := range k.messages("a") {
			k.is([]any{string(m.Data), m.Key, m.Topic, m.Subscription, m.ID != ""}, []any{`"` + texts[i] + `"`, "a", "entries", "ledger", true})
		}
		k.is(len(k.messages("a")), 601)

		k.judgeBy(func(string) error { return nil })
		k.ok(admin.RetryParked(k.Context(), nil, k.b, ledger, "b"))
		k.b.Wait()
		k.is(k.handled, "[b!]")
		retried, err := admin.RetryAllParked(k.Context(), k.b.Bus, nil, ledger)
		k.ok(err)
		k.b.Wait()
		k.is([]any{retried, k.parked(), slices.DeleteFunc(k.handled, func(text string) bool { return text[0] != 'a' })}, []any{2, "[]", texts})
	})
}

func TestEveryParkedKeyIsListedHoweverMany(t *testing.T) {
	withBooks(t, func(k *books) {
		owner, appends := parking.Owner{Partition: 99, Token: 1}, []parking.Append{}
		_, err := k.lot().Own(k.Context(), owner)
		k.ok(err)
		for n := range 2000 {
			appends = append(appends, parking.Append{
				Key: fmt.Sprintf("\xff%04d", n), Owner: owner, Park: &parking.Rest{State: parking.State{Reason: parking.ReasonFatal}},
				Entries: []parking.Entry{{Position: 1, Time: time.Now(), Payload: []byte("damaged")}},
			})
		}
		_, err = k.lot().Append(k.Context(), appends, 0)
		k.ok(err)
		all := k.parked()
		k.is([]any{len(all), all[1999]}, []any{2000, "\xff1999/fatal/1/"})

		// Even what cannot be read can be skipped, and is kept whole.
		k.ok(admin.SkipParked(k.Context(), k.b.Bus, nil, ledger, "\xff0007", nil))
		dead := bustest.DeadLettered(k.b, entries)
		k.is([]any{len(k.parked()), string(dead[0].Body), dead[0].Error}, []any{1999, "damaged", "skipped by an operator"})
	})
}

func TestSkipTakesExactlyTheMessageShown(t *testing.T) {
	withBooks(t, func(k *books) {
		k.send("a1!", "a2!", "a3")
		shown := k.messages("a")
		suspect := parking.Suspect{Key: "a", Strikes: 2, Digest: parking.DigestOf(new(k.first("a")))}
		k.ok(k.lot().Journal(k.Context(), []parking.Suspect{suspect}, nil))

		k.fails(admin.SkipParked(k.Context(), k.b.Bus, nil, ledger, "a", &shown[1]), admin.ErrChanged, "nothing was skipped")
		k.ok(admin.SkipParked(k.Context(), k.b.Bus, nil, ledger, "a", &shown[0]))
		k.fails(admin.SkipParked(k.Context(), k.b.Bus, nil, ledger, "a", &shown[0]), admin.ErrChanged, "nothing was skipped")
		suspects, err := k.lot().Suspects(k.Context())
		k.ok(err)
		dead := bustest.DeadLettered(k.b, entries)
		k.is([]any{len(suspects), len(dead), dead[0].ID, dead[0].Data, dead[0].Error, dead[0].Attempt, dead[0].Subscription},
			[]any{0, 1, shown[0].ID, "a1!", "declined", 5, "ledger"})
		k.is(k.parked(), "[a/failing/2/declined]")

		// The message succeeds while the skip waits for its handler.
		k.judgeBy(func(string) error { time.Sleep(5 * time.Second); return nil })
		k.ok(admin.RetryParked(k.Context(), k.b.Bus, nil, ledger, "a"))
		time.Sleep(time.Second)
		k.fails(admin.SkipParked(k.Context(), k.b.Bus, nil, ledger, "a", &shown[1]), admin.ErrChanged, "nothing was skipped")
		k.is(len(bustest.DeadLettered(k.b, entries)), 1)
		k.is(k.handled, "[a2! a3]")
	})
}

func (k *books) first(key string) transports.Message {
	stored, err := k.lot().Read(k.Context(), key, parking.Range{Count: 1, Bytes: 1})
	k.ok(err)
	return parking.Decode(nil, ledger.Topic, key, stored[0].Payload).Message
}

func TestASkipThatFailsLosesNothing(t *testing.T) {
	withBooks(t, func(k *books) {
		k.send("a1!", "a2")
		refusing, err := bus.New(noDeadLetters{k.b.Transport()}, nil)
		k.ok(err)
		k.fails(admin.SkipParked(k.Context(), refusing, k.b, ledger, "a", nil), errDown, "still parked")
		elsewhere, err := bus.New(memory.New(nil), nil)
		k.ok(err)
		defer elsewhere.Close()
		k.fails(admin.SkipParked(k.Context(), elsewhere, k.b, ledger, "a", nil), admin.ErrNotFound, "entries")
		key, err := admin.FindParked(k.Context(), nil, k.b, ledger, "a")
		k.ok(err)
		k.is([]any{key.Running, key.Attempts, key.NextTry.After(time.Now()), len(bustest.DeadLettered(k.b, entries))}, "[false 5 true 0]")

		k.fails(admin.SkipParked(k.Context(), k.b.Bus, &faultyStore{parkingLot: k.lot(), noDelete: true}, ledger, "a", nil), errDown, "may still be parked too")
		k.is([]any{len(bustest.DeadLettered(k.b, entries)), k.parked(), k.handled}, "[1 [a/failing/2/declined] []]")
	})
}

func TestEraseWaitsForTheHandlerAndFreesTheKey(t *testing.T) {
	withBooks(t, func(k *books) {
		k.send("a1!", "a2", "a3", "b!")
		k.judgeBy(func(text string) error {
			if text == "a1!" {
				time.Sleep(20 * time.Second)
			}
			return errDown
		})
		k.ok(admin.RetryParked(k.Context(), k.b.Bus, nil, ledger, "a"))
		time.Sleep(time.Second)
		began := time.Now()
		short, cancel := context.WithTimeout(k.Context(), time.Second)
		defer cancel()
		_, err := admin.EraseParked(short, nil, k.b, ledger, "a")
		k.fails(err, context.DeadlineExceeded, "has not returned")
		erased, err := admin.EraseParked(k.Context(), nil, k.b, ledger, "a")
		k.ok(err)
		k.is([]any{erased, time.Since(began) >= 19*time.Second, k.parked()}, "[3 true [b/failing/1/it is down]]")
		k.judgeBy(nil)
		k.send("a4")
		k.is([]any{k.handled, len(bustest.DeadLettered(k.b, entries))}, "[[a4] 0]")
	})
}

func TestMistypedParkedNamesAreErrors(t *testing.T) {
	withBooks(t, func(k *books) {
		k.send("a!")
		ctx, b := k.Context(), k.b.Bus
		for sub, mention := range map[admin.Subscription]string{
			ledger: `key "z" is not parked`, {Topic: "entries", Name: "ledgr"}: "ledgr", {Topic: "entrys", Name: "ledger"}: "entrys",
		} {
			_, findErr := admin.FindParked(ctx, b, k.b, sub, "z")
			_, eraseErr := admin.EraseParked(ctx, b, k.b, sub, "z")
			faults := []error{findErr, eraseErr, admin.RetryParked(ctx, b, k.b, sub, "z"), admin.SkipParked(ctx, b, k.b, sub, "z", nil)}
			for _, err := range admin.ParkedMessages(ctx, b, k.b, sub, "z") {
				faults = append(faults, err)
			}
			if sub != ledger {
				_, err := admin.RetryAllParked(ctx, b, k.b, sub)
				faults = append(faults, err)
				for _, err := range admin.ParkedKeys(ctx, b, k.b, sub) {
					faults = append(faults, err)
				}
				k.is(len(faults), 7)
			}
			for _, err := range faults {
				k.fails(err, admin.ErrNotFound, mention)
			}
		}
		k.fails(admin.RetryParked(ctx, nil, nil, ledger, "a"), bus.ErrInvalid, "no store")
		k.fails(admin.SkipParked(ctx, nil, k.b, ledger, "a", nil), bus.ErrInvalid, "bus is nil")
	})
}

func TestLagCountsWhatIsParked(t *testing.T) {
	withBooks(t, func(k *books) {
		k.send("a!", "a2", "b1")
		time.Sleep(time.Minute)
		lag, err := admin.LagOf(k.Context(), k.b.Bus, ledger)
		k.ok(err)
		lags, err := admin.Lags(k.Context(), k.b.Bus)
		k.ok(err)
		groups, err := admin.GroupLags(k.Context(), k.b.Bus, "entries")
		k.ok(err)
		outside, err := bus.New(k.b.Transport(), nil)
		k.ok(err)
		remote, err := admin.LagOf(k.Context(), outside, ledger)
		k.ok(err)
		k.is([]any{remote.Waiting, remote.Parked}, "[0 <nil>]")
		for range 2 {
			remote.SetParked(admin.ParkedOf(k.Context(), outside, k.b, ledger))
		}
		for _, l := range []admin.Lag{lag, lags[0], groups[0], remote} {
			age, known := l.Age()
			k.is([]any{l.Waiting, l.Parked.Messages, l.Parked.FailingKeys, age.Truncate(time.Minute), known}, "[2 2 1 1m0s true]")
		}

		lag.SetParked(admin.ParkedOf(k.Context(), k.b.Bus, &faultyStore{parkingLot: k.lot(), noStatus: true}, ledger))
		_, known := lag.Age()
		k.fails(lag.Parked.Err, errDown, "count parked")
		k.is([]any{lag.Waiting, known}, "[2 false]")
	})
}
