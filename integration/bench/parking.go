package main

import (
	"context"
	"fmt"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/store/pgxstore"
	"github.com/lanebus/lanebus/transports"
)

const (
	messagesPerParkedKey = 10
	parkedPrefix         = "parked-"
)

// openParking returns a store on a pool of the default size.
func openParking(ctx context.Context, r *round) (bus.ParkingStore, error) {
	pool, err := openSchema(ctx, r, 0)
	if err != nil {
		return nil, err
	}
	db, err := pgxstore.New(ctx, pool, nil)
	if err != nil {
		return nil, err
	}
	if r.parkedKeys == 0 {
		return db, nil
	}
	if err := parkFailingKeys(ctx, db, r); err != nil {
		return nil, err
	}
	_, err = pool.Exec(ctx, "ANALYZE")
	return db, err
}

// parkFailingKeys writes to the store as a member would have. The member of the
// round tries them all when it starts, and they fail again.
func parkFailingKeys(ctx context.Context, db bus.ParkingStore, r *round) error {
	const keysPerAppend = 1000
	lot := parking.Handle(db.ParkingHandle()).Store().Lot(parking.SubscriptionOf(subscriptionTo(r.topic)))
	owner := parking.Owner{Token: parking.NewToken()}
	if _, err := lot.Own(ctx, owner); err != nil {
		return err
	}
	failing := &parking.Rest{State: parking.State{Reason: parking.ReasonFailing, Attempts: 5, Error: errAlwaysFails.Error()}}
	for from := 0; from < r.parkedKeys; from += keysPerAppend {
		appends := make([]parking.Append, min(keysPerAppend, r.parkedKeys-from))
		for i := range appends {
			a := &appends[i]
			*a = parking.Append{Key: fmt.Sprint(parkedPrefix, from+i), Owner: owner, Park: failing}
			for n := range int64(messagesPerParkedKey) {
				d := &transports.Delivery{Position: n, Message: transports.Message{ID: fmt.Sprint(a.Key, "/", n), Key: a.Key, Body: noise[:bodyBytes], Time: time.Now()}}
				a.Entries = append(a.Entries, parking.Entry{Position: n, Digest: parking.DigestOf(&d.Message), Time: d.Time, Payload: parking.Encode(nil, d, 0)})
			}
		}
		if _, err := lot.Append(ctx, appends, 0); err != nil {
			return err
		}
	}
	return lot.Disown(ctx, owner)
}

func scaleParked(broker) heat {
	base := entry{name: parked, open: openLanebus, parking: true, expect: 30e3, messages: 150_000, listeners: slowListeners}
	full := base
	full.name, full.parkedKeys = "parking-million", 100_000
	return heat{
		scenario: "scale-parked", title: "Live keys beside 1,000,000 parked messages of 100,000 failing keys; 5 ms handler, 256 listeners",
		measure: withPeakHeap(measureBacklog(slowHandler)), ordered: true, fixedSize: true, onRequest: true, shows: []metric{rate, heap},
		entries: []entry{base, full}, targets: []target{faster(full.name, 0.8, parked), {Metric: heap, Of: full.name, AtMost: 200}},
	}
}
