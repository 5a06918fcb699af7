package deadletter

import (
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/wire"
)

// maxSortBytes bounds the letters that a walk holds to put them back in order.
const maxSortBytes = 64 << 20

// nextBatch reads ahead once a letter has a priority, since it may have passed older ones.
func (w *walk) nextBatch(ctx context.Context) ([]amqp.Delivery, error) {
	if len(w.sorted) == 0 {
		letters, err := w.receive(ctx)
		if err != nil || !slices.ContainsFunc(letters, hasPriority) {
			return letters, err
		}
		for size := 0; w.remaining > 0 && size < maxSortBytes; {
			more, err := w.receive(ctx)
			if err != nil {
				return nil, err
			}
			for i := range more {
				size += letterBytes(&more[i])
			}
			letters = append(letters, more...)
		}
		w.sorted = oldestFirst(letters)
	}
	batch := w.sorted[:min(len(w.sorted), walkBatch)]
	w.sorted = w.sorted[len(batch):]
	return batch, nil
}

func letterBytes(d *amqp.Delivery) int { return len(d.Body) + wire.FieldBytes(d.Headers) }

func hasPriority(d amqp.Delivery) bool { return d.Priority > 0 }

// oldestFirst undoes what priorities did to a queue of dead letters. Those of one
// priority keep their order, since the clocks that dated them may differ.
func oldestFirst(letters []amqp.Delivery) []amqp.Delivery {
	var latest [256]time.Time // by priority
	dates := make(map[uint64]time.Time, len(letters))
	for i := range letters {
		d := &letters[i]
		if at, _ := time.Parse(time.RFC3339Nano, wire.HeaderText(d.Headers[transports.HeaderDeadTime])); at.After(latest[d.Priority]) {
			latest[d.Priority] = at
		}
		dates[d.DeliveryTag] = latest[d.Priority]
	}
	slices.SortStableFunc(letters, func(a, b amqp.Delivery) int { return dates[a.DeliveryTag].Compare(dates[b.DeliveryTag]) })
	return letters
}
