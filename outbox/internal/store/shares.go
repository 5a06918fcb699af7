package store

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/lanebus/lanebus/internal/database"
)

// slotCount is how many parts the lanes fall into, and so how many relays can work at once.
const slotCount = 64

// Slots is a set of slots, one to a bit.
type Slots int64

// SlotOf returns the set that holds only the slot of lane.
func SlotOf(lane int64) Slots { return 1 << (lane & (slotCount - 1)) }

// inSlots is the condition that a row's lane is in the [Slots] in param.
func inSlots(param string) string {
	return "(CAST(" + param + " AS bigint) >> CAST(lane & 63 AS integer)) & 1 = 1"
}

// fairShare returns the slots of the relay at place, among n.
func fairShare(place, n int) (slots Slots) {
	for slot := place; slot < slotCount; slot += n {
		slots |= 1 << slot
	}
	return slots
}

// Share is what the database records for one relay.
type Share struct {
	Slots Slots

	// Epoch changes when an operator releases or removes rows, which voids what
	// the relay knows about the table.
	Epoch int64
}

// Renewal is the result of [Store.Renew].
type Renewal struct {
	Share

	// Fair is the relay's even part. Slots differs from it during a hand-over.
	Fair Slots

	// Joined says that the database did not know the relay: it is new, or the
	// others have taken its slots.
	Joined bool
}

// Renew extends a relay's lease, ends those that have run out, and moves the
// relay towards its fair share: it takes what is free, and gives up what is not
// busy. troubles, by topic, is for [Store.Relays] to show.
func (s *Store) Renew(ctx context.Context, relay string, busy Slots, troubles map[string]string) (Renewal, error) {
	var r Renewal
	report, _ := json.Marshal(troubles) // strings always encode
	err := s.locked(ctx, func(q database.Querier) error {
		if _, err := q.Exec(ctx, s.sql("DELETE FROM {relays} WHERE expires_at <= {now} AND id <> $1"), relay); err != nil {
			return err
		}
		r = Renewal{Joined: true}
		everyone, taken := []string{relay}, Slots(0)
		err := q.Query(ctx, func(row database.Row) error {
			var id string
			var share Share
			err := row.Scan(&id, (*int64)(&share.Slots), &share.Epoch)
			if id == relay {
				r = Renewal{Share: share}
			} else {
				everyone, taken = append(everyone, id), taken|share.Slots
			}
			return err
		}, s.sql("SELECT id, slots, epoch FROM {relays}"))
		if err != nil {
			return err
		}
		slices.Sort(everyone)
		r.Fair = fairShare(slices.Index(everyone, relay), len(everyone))
		r.Slots = r.Slots&busy | r.Fair&^taken
		_, err = q.Exec(ctx, s.sql(`
			INSERT INTO {relays} (id, expires_at, slots, epoch, troubles) VALUES ($1, {now} + $2, $3, 0, $4)
			ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at, slots = excluded.slots, troubles = excluded.troubles`),
			relay, s.Lease.Microseconds(), int64(r.Slots), string(report))
		return err
	})
	return r, err
}

// Leave frees a relay's slots.
func (s *Store) Leave(ctx context.Context, relay string) error {
	return s.locked(ctx, func(q database.Querier) error {
		_, err := q.Exec(ctx, s.sql("DELETE FROM {relays} WHERE id = $1"), relay)
		return err
	})
}

// Relays returns the troubles, by topic, of each relay that is alive.
func (s *Store) Relays(ctx context.Context) ([]map[string]string, error) {
	reports, err := database.Values[string](ctx, s.DB, s.sql("SELECT troubles FROM {relays} WHERE expires_at > {now} ORDER BY id"))
	relays := make([]map[string]string, len(reports))
	for i, report := range reports {
		if json.Unmarshal([]byte(report), &relays[i]) != nil {
			relays[i] = map[string]string{"": report}
		}
	}
	return relays, err
}
