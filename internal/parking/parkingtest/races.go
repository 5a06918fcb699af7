package parkingtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/internal/parking"
)

const rounds = 60

// together runs both at once, with either a little ahead.
func (r *rig) together(a, b func() error) {
	r.Helper()
	var group errgroup.Group
	for _, f := range []func() error{a, b} {
		group.Go(func() error {
			time.Sleep(rand.N(500 * time.Microsecond)) //nolint:gosec // no secret
			return f()
		})
	}
	r.must(group.Wait())
}

func appendAgainstLastDrain(r *rig) {
	for i := range rounds {
		key, park := fmt.Sprint(i), []*parking.Rest{nil, busy}[i%2]
		r.append(parking.Append{Key: key, Park: busy, Lease: 1, Entries: entries(1, 1, false)})
		var (
			appended []parking.Appended
			synced   []parking.Synced
		)
		r.together(func() (err error) {
			appended, err = r.lot.Append(r.Context(), []parking.Append{{Key: key, Owner: r.owner, Park: park, Entries: entries(2, 2, false)}}, long)
			return err
		}, func() (err error) {
			synced, err = r.lot.Sync(r.Context(), []parking.Step{{Key: key, Token: 1, Done: 1}}, long)
			return err
		})
		want := []any{parking.OK, "2", int64(1)}
		if synced[0].Status == parking.Gone && park == nil {
			want = []any{parking.Gone, "", int64(0)}
		}
		r.want("status, queue and count", []any{appended[0].Status, texts(r.read(key, all)), r.find(key).Messages}, want)
	}
}

func ownAgainstAppend(r *rig) {
	for i := range rounds {
		key, next := fmt.Sprint(i), parking.Owner{Token: parking.NewToken()}
		var (
			appended []parking.Appended
			seen     []string
		)
		r.together(func() (err error) {
			appended, err = r.lot.Append(r.Context(), []parking.Append{{Key: key, Owner: r.owner, Park: busy, Entries: entries(1, 200, false)}}, long)
			return err
		}, func() (err error) {
			if _, err = r.lot.Own(r.Context(), next); err == nil {
				seen, err = r.lot.Keys(r.Context())
			}
			return err
		})
		r.want("the new owner saw the key", slices.Contains(seen, key), appended[0].Status == parking.OK)
		r.owner = next
	}
}

// crossing has several owners write, and several members drain, the same keys.
type crossing struct {
	*rig
	writing atomic.Int32

	mu   sync.Mutex
	held map[string]bool
	next map[string]int // by key and writer, the round that must come next
}

const crossingWriters, crossingKeys, crossingRounds = 3, 12, 25

func crossingCalls(r *rig) {
	c := &crossing{rig: r, held: map[string]bool{}, next: map[string]int{}}
	c.writing.Store(crossingWriters)
	group, ctx := errgroup.WithContext(r.Context())
	for i := range crossingWriters {
		owner, _ := r.own(i)
		group.Go(func() error { return c.write(ctx, owner) })
		group.Go(func() error { return c.drain(ctx) })
	}
	r.must(group.Wait())
	r.want("queues", len(c.next), crossingWriters*crossingKeys)
	for queue, n := range c.next {
		r.want("messages of "+queue, n, crossingRounds)
	}
}

func (c *crossing) write(ctx context.Context, owner parking.Owner) error {
	defer c.writing.Add(-1)
	for round := range int64(crossingRounds) {
		var (
			appends  []parking.Append
			suspects []parking.Suspect
		)
		for _, k := range rand.Perm(crossingKeys) {
			key, e := strconv.Itoa(k), entries(round, round, false)
			e[0].Payload = []byte{byte(owner.Partition), byte(round)}
			appends = append(appends, parking.Append{Key: key, Owner: owner, Park: busy, Entries: e})
			suspects = append(suspects, parking.Suspect{Digest: digest(fmt.Sprint(key, owner)), Key: key})
		}
		if _, err := c.lot.Append(ctx, appends, long); err != nil {
			return err
		}
		if err := c.lot.Journal(ctx, suspects[1:], []parking.Digest{suspects[0].Digest}); err != nil {
			return err
		}
	}
	return nil
}

func (c *crossing) drain(ctx context.Context) error {
	for ctx.Err() == nil {
		last, token := c.writing.Load() == 0, parking.NewToken()
		leased, err := c.lot.Lease(ctx, parking.LeaseRequest{Token: token, Duration: long, Busy: 5})
		if err != nil {
			return err
		}
		if len(leased) == 0 {
			if u, _, err := c.lot.Status(ctx, nil); err != nil || last && u.Keys == 0 {
				return err
			}
			time.Sleep(5 * time.Millisecond)
			continue
		}
		var steps []parking.Step
		for _, i := range rand.Perm(len(leased)) {
			if err := c.hold(leased[i].Key); err != nil {
				return err
			}
			steps = append(steps, parking.Step{Key: leased[i].Key, Token: token, Read: all})
		}
		results, err := c.lot.Sync(ctx, steps, long)
		for i := 0; err == nil && i < len(steps); i++ {
			steps[i].Release = busy
			steps[i].Done, err = c.handle(steps[i].Key, results[i])
		}
		if err == nil {
			_, err = c.lot.Sync(ctx, steps, long)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (c *crossing) hold(key string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[key] {
		return fmt.Errorf("key %s has two holders", key)
	}
	c.held[key] = true
	return nil
}

func (c *crossing) handle(key string, read parking.Synced) (done int64, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[key] = false; read.Status != parking.OK || len(read.Messages) == 0 {
		return 0, fmt.Errorf("the holder of key %s read %+v", key, read)
	}
	for _, m := range read.Messages {
		queue := fmt.Sprintf("key %s from %d", key, m.Payload[0])
		if got := int(m.Payload[1]); got != c.next[queue] {
			return 0, fmt.Errorf("%s: got message %d, want %d", queue, got, c.next[queue])
		}
		c.next[queue]++
		done = m.Seq
	}
	return done, nil
}
