package feed_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/outbox/feed"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

// recording is a transport that keeps what a real bus sends.
type recording struct {
	transports.Transport
	to *broker
}

func (r recording) Publish(ctx context.Context, msgs []transports.Message) error {
	return r.to.Publish(ctx, msgs...)
}

// sourceSent publishes the one event again, on a bus with the given source.
func sourceSent(t *testing.T, db *dbtest.DB, s store, ofBus string, reset bool, opts *feed.Options) string {
	t.Helper()
	var sent broker
	b, err := bus.New(recording{memory.New(nil), &sent}, &bus.Options{Source: ofBus, Logger: quiet})
	must(t, err)
	defer b.Close()
	f := s.publisher(b, publishAll, opts)
	if reset {
		must(t, f.reset(t.Context(), 0, ""))
	} else {
		db.Exec(t, "UPDATE lanebus_feed SET position = 0") // as after a crash before the checkpoint
	}
	defer dbtest.Background(t, f.Run)()
	catchUp(t, f)
	return sent.messages()[0].Headers["ce_source"]
}

func TestRepeatKeepsTheFeedsFirstSource(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, first, want string }{{"named", "/sales", "/sales"}, {"default", "", "/items"}} {
		t.Run(c.name, func(t *testing.T) {
			each(t, dbtest.All, func(t *testing.T, db *dbtest.DB, s store) {
				fill(t, db, 0, 1, 1)
				have := []string{sourceSent(t, db, s, c.first, false, nil), sourceSent(t, db, s, "/v2", false, nil), sourceSent(t, db, s, "/v3", true, nil)}
				if !slices.Equal(have, []string{c.want, c.want, c.want}) {
					t.Errorf("at first, after a crash and after a reset the source is %q, want %q", have, c.want)
				}
			})
		})
	}
}

func TestOnlyResetChangesAFeedsOwnSource(t *testing.T) {
	t.Parallel()
	each(t, pgxAndSQLite, func(t *testing.T, db *dbtest.DB, s store) {
		fill(t, db, 0, 1, 1)
		old, renamed := &feed.Options{Source: "/old"}, &feed.Options{Source: "/new"}
		have := []string{sourceSent(t, db, s, "/bus", false, old), sourceSent(t, db, s, "/bus", false, renamed), sourceSent(t, db, s, "/bus", true, renamed)}
		if want := []string{"/old", "/old", "/new"}; !slices.Equal(have, want) {
			t.Errorf("the sources are %q, want %q", have, want)
		}
	})
}

func TestOneInvalidMessageHoldsTheFeedAtItsOwnEvent(t *testing.T) {
	t.Parallel()
	each(t, pgxAndSQLite, func(t *testing.T, db *dbtest.DB, s store) {
		sent := fill(t, db, 0, 10, 10)
		var b broker
		// Validating middleware refuses a whole batch over one message.
		f := s.publisher(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
			if i := slices.IndexFunc(msgs, func(m transports.Message) bool { return itemOf(m).Seq == 6 }); i >= 0 {
				return transports.RefuseBatch(len(msgs), i, errors.New("no price"))
			}
			return b.Publish(ctx, msgs...)
		}), publishAll, nil)
		dbtest.Background(t, f.Run)
		if status := awaitTrouble(t, f, "publish the event"); status.Position != 6 {
			t.Fatalf("the status is %+v, want position 6", status)
		}
		awaitTrouble(t, f, `position 7 to "items"`)
		awaitTrouble(t, f, "no price")

		must(t, f.reset(t.Context(), 7, ""))
		catchUp(t, f)
		b.verify(t, slices.Delete(sent, 6, 7))
	})
}

func TestStopThatCutsABatchShortKeepsWhatWasConfirmed(t *testing.T) {
	t.Parallel()
	each(t, pgxAndSQLite, func(t *testing.T, db *dbtest.DB, s store) {
		fill(t, db, 0, 10, 1)
		stuck := make(chan struct{}, 1)
		f := s.publisher(bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
			if itemOf(msgs[0]).Seq < 5 {
				return nil
			}
			stuck <- struct{}{}
			<-ctx.Done()
			return ctx.Err()
		}), publishAll, &feed.Options{Lease: 500 * time.Millisecond})
		stop := dbtest.Background(t, f.Run)
		dbtest.Receive(t, stuck)
		stop()
		db.Want(t, 5, "SELECT position FROM lanebus_feed")
	})
}
