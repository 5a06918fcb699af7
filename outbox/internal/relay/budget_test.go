package relay

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/transports"
)

const testBatch = 100

// bench is a buffer with no database. Its broker confirms at once, or never.
type bench struct {
	*buffer
	lastID int64
	sent   atomic.Int64
}

func newBench(silent bool) *bench {
	b := new(bench)
	b.buffer = newBuffer(Config{BatchSize: testBatch, Logger: slog.New(slog.DiscardHandler), Publish: func(ctx context.Context, msgs ...transports.Message) error {
		if b.sent.Add(int64(len(msgs))); silent {
			<-ctx.Done()
		}
		return ctx.Err()
	}})
	b.allowUntil(time.Now().Add(time.Hour))
	return b
}

// offer buffers rows, and lets the senders do all that they can.
func (b *bench) offer(ctx context.Context, topic string, n, keys, size int) {
	rows := make([]*sqlstore.Row, n)
	for i := range rows {
		b.lastID++
		rows[i] = &sqlstore.Row{ID: b.lastID, Lane: int64(i % keys), Size: size, Message: transports.Message{Topic: topic}}
	}
	b.take(rows)
	b.startSenders(ctx)
	synctest.Wait()
}

func TestSendingRunsOneBatchAheadOfTheDeletes(t *testing.T) {
	for _, c := range []struct{ topics, keys, want int }{
		{1, testBatch, 2 * testBatch}, {1, 10, testBatch + 10}, {4, testBatch, 2 * testBatch},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBench(false)
			for i := range c.topics {
				b.offer(t.Context(), fmt.Sprint(i), 8*testBatch/c.topics, c.keys, 1)
			}
			if sent := b.sent.Load(); sent != int64(c.want) {
				t.Errorf("%+v: %d rows were sent with none deleted", c, sent)
			}
			for rows, _ := b.answered(); len(rows) > 0; rows, _ = b.answered() {
				if len(rows) > 2*testBatch {
					t.Errorf("%+v: %d rows wait for their delete", c, len(rows))
				}
				b.finished(len(rows))
				b.startSenders(t.Context())
				synctest.Wait()
			}
			if sent := b.sent.Load(); sent != 8*testBatch {
				t.Errorf("%+v: only %d rows were sent in the end", c, sent)
			}
		})
	}
}

func TestSilentTopicsLeaveRoomAndTheBoundOnRepeats(t *testing.T) {
	const topics = 30
	for _, c := range []struct{ rows, size int }{{3 * testBatch, 1}, {24, 1_000_000}} {
		synctest.Test(t, func(t *testing.T) {
			b := newBench(true)
			for i := range topics {
				before := b.sent.Load()
				b.offer(t.Context(), fmt.Sprint(i), c.rows, c.rows, c.size)
				time.Sleep(overdueAfter + time.Millisecond)
				b.takeHalted()
				if skipped, room := b.room(); !room || len(skipped) != i+1 || b.sent.Load() == before {
					t.Fatalf("%+v: with %d silent topics, room is %v, %d are left out, and the last sent %d", c, i+1, room, len(skipped), b.sent.Load()-before)
				}
			}
			if sent := b.sent.Load(); sent > 2*testBatch+topics {
				t.Errorf("%+v: %d rows are under way", c, sent)
			}
		})
	}
}
