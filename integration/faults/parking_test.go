package faults_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/store/pgxstore"
	"github.com/lanebus/lanebus/store/sqlstore"
)

func (s *stage) openStore(db *dbtest.DB) bus.ParkingStore {
	s.Helper()
	if db.Pool != nil {
		store, err := pgxstore.New(s.ctx, db.Pool, nil)
		s.must(err)
		return store
	}
	store, err := sqlstore.New(s.ctx, db.SQL, nil)
	s.must(err)
	return store
}

func (s *stage) subscription() admin.Subscription {
	return admin.Subscription{Topic: s.topic.Name, Name: "sub"}
}

func (s *stage) parked(store bus.ParkingStore) (all []admin.ParkedKey) {
	s.Helper()
	for key, err := range admin.ParkedKeys(s.ctx, s.publisher, store, s.subscription()) {
		s.must(err)
		all = append(all, key)
	}
	return all
}

// mixed has three messages of special before each of 1,000 other keys.
func mixed(special string) (all []string) {
	for _, key := range keys(1000) {
		all = append(all, special, special, special, key)
	}
	return all
}

func TestEveryOtherKeyIsHandledBesideOneThatAlwaysFails(t *testing.T) {
	for _, driver := range dbtest.All {
		t.Run(string(driver), func(t *testing.T) {
			onEachBroker(t, 2, func(s *stage) {
				store := s.openStore(dbtest.New(s.T, driver))
				var mended atomic.Bool
				s.send(mixed("bad")...)
				b, _ := s.join(s.broker.URL, func(_ context.Context, m handler.Message[message]) error {
					if m.Key == "bad" && !mended.Load() {
						return errors.New("card declined")
					}
					return nil
				}, &bus.SubscribeOptions{Parking: store})
				s.until("the other keys, and the bad one's backlog in the store", func() bool {
					parked := s.parked(store)
					return s.handled() == 1000 && len(parked) == 1 && parked[0].Messages == 3000 && parked[0].Reason == admin.ParkedFailing
				})
				s.must(b.Health(s.ctx))

				mended.Store(true)
				s.must(admin.RetryParked(s.ctx, s.publisher, store, s.subscription(), "bad"))
				s.send(slices.Repeat([]string{"bad"}, 100)...)
				s.verify(checker.Rules{Clean: true})
				s.until("the key to be live again", func() bool { return s.parked(store) == nil })
			})
		})
	}
}

func TestABusyKeyDrainsInOrderThroughAHandOver(t *testing.T) {
	onEachBroker(t, 2, func(s *stage) {
		store := s.openStore(dbtest.New(s.T, dbtest.Pgx))
		turns := make(chan struct{})
		h := func(ctx context.Context, m handler.Message[message]) error {
			if m.Key != "hot" {
				return nil
			}
			select {
			case <-turns:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		s.send(mixed("hot")...)
		_, leave := s.join(s.broker.URL, h, &bus.SubscribeOptions{Parking: store})
		s.until("the other keys, while the hot one's first handler runs", func() bool { return s.handled() == 1000 && len(s.parked(store)) == 1 })
		for range 500 {
			turns <- struct{}{}
		}
		s.join(s.broker.URL, h, &bus.SubscribeOptions{Parking: store})
		s.send(mixed("hot")...)
		close(turns)
		leave()
		s.verify(checker.Rules{Clean: true})
		s.until("the key to be live again", func() bool { return s.parked(store) == nil })
	})
}

func TestAMessageThatKillsTheProcessIsSetAsideWithinFiveRestarts(t *testing.T) {
	onEachBroker(t, 2, func(s *stage) {
		db := dbtest.New(s.T, dbtest.Pgx)
		store := s.openStore(db)
		s.send(slices.Repeat(append(keys(100), "fatal"), 5)...)
		for restarts := 0; ; restarts++ {
			if restarts > 5 {
				s.Fatalf("it is not set aside after five restarts; parked: %+v", s.parked(store))
			}
			member, dead := s.spawn(part{Parking: db.URL, Fatal: message{Key: "fatal", Seq: 3}}), false
			s.until("a crash, or the end", func() bool {
				select {
				case <-member.Done():
					dead = true
				default:
				}
				parked := s.parked(store)
				return dead || s.handled() == 502 && len(parked) == 1 && parked[0].Reason == admin.ParkedFatal && parked[0].Messages == 3
			})
			if !dead {
				s.Logf("set aside after %d restarts", restarts)
				break
			}
		}
		s.must(admin.SkipParked(s.ctx, s.publisher, store, s.subscription(), "fatal", nil))
		s.check.DeadLettered(message{Key: "fatal", Seq: 3})
		s.verify(checker.Rules{})
	})
}
