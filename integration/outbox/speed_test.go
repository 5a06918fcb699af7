package outbox_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
)

// fill commits n rows of 256 bytes, over keys keys.
func (s *service) fill(topic string, n, keys int) {
	for from := 0; from < n; from += 20_000 {
		s.commit(bulk(topic, from, min(n, from+20_000), keys)...)
	}
}

func bulk(topic string, from, to, keys int) (msgs []transports.Message) {
	body := make([]byte, 256)
	for i := from; i < to; i++ {
		msgs = append(msgs, transports.Message{Topic: topic, Key: fmt.Sprint(i % keys), Body: body})
	}
	return msgs
}

// countTo returns a publisher that confirms at once, and a channel that closes after n messages.
func countTo(n int) (bus.Publisher, <-chan struct{}) {
	var count atomic.Int64
	done := make(chan struct{})
	return bus.PublisherFunc(func(_ context.Context, msgs ...transports.Message) error {
		if count.Add(int64(len(msgs))) == int64(n) {
			close(done)
		}
		return nil
	}), done
}

// BenchmarkDrain is the relay and the database alone.
func BenchmarkDrain(b *testing.B) {
	for _, driver := range databases {
		for _, keys := range []int{1, 1000} {
			b.Run(fmt.Sprintf("%s/keys=%d", driver, keys), func(b *testing.B) {
				s := newPlace(b, driver).open(b, outbox.Options{})
				s.fill("t", b.N, keys)
				to, done := countTo(b.N)
				b.ResetTimer()
				stop := s.relay(to)
				receive(b, done)
				stop()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "rows/s")
			})
		}
	}
}

// BenchmarkWake times a commit to the publish, with the relay idle on a pool of its own.
func BenchmarkWake(b *testing.B) {
	for _, driver := range databases {
		b.Run(driver, func(b *testing.B) {
			p, came := newPlace(b, driver), make(chan time.Time, 1)
			s := p.open(b, outbox.Options{})
			p.open(b, outbox.Options{}).relay(bus.PublisherFunc(func(context.Context, ...transports.Message) error {
				came <- time.Now()
				return nil
			}))
			var waits []time.Duration
			for b.Loop() {
				time.Sleep(200*time.Millisecond + time.Duration(len(waits))*time.Millisecond)
				s.commit(note("t", "A", 1))
				committed := time.Now()
				waits = append(waits, receive(b, came).Sub(committed))
			}
			slices.Sort(waits)
			b.ReportMetric(waits[len(waits)/2].Seconds()*1000, "median-ms")
		})
	}
}

// BenchmarkTransaction has 32 writers add a second row to a business transaction.
func BenchmarkTransaction(b *testing.B) {
	defer func(size int) { poolSize = size }(poolSize)
	poolSize = 34
	for _, second := range []string{"plain", "outbox", "outbox+relay"} {
		b.Run(second, func(b *testing.B) {
			s, m := newPlace(b, nativePgx).open(b, outbox.Options{}), bulk("t", 0, 1, 1)
			s.exec("CREATE TABLE rows (id bigserial PRIMARY KEY, key text, body bytea)")
			if second == "outbox+relay" {
				to, _ := countTo(b.N)
				s.relay(to)
			}
			insert := func(tx database.Tx) error {
				_, err := tx.Exec(b.Context(), "INSERT INTO rows (key, body) VALUES ($1, $2)", m[0].Key, m[0].Body)
				return err
			}
			var started atomic.Int64
			var writers sync.WaitGroup
			b.ResetTimer()
			for range 32 {
				writers.Go(func() {
					for started.Add(1) <= int64(b.N) {
						err := s.try(func(tx database.Tx) error {
							if err := insert(tx); err != nil {
								return err
							}
							if second == "plain" {
								return insert(tx)
							}
							return s.tx(tx).Publish(b.Context(), m...)
						})
						if err != nil {
							b.Error(err)
						}
					}
				})
			}
			writers.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tx/s")
		})
	}
}
