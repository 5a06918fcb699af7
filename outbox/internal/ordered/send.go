package ordered

import (
	"context"
	"errors"

	"github.com/lanebus/lanebus/transports"
)

// ErrBehind is the result of a message that [Send] did not try.
var ErrBehind = errors.New("not sent, because an earlier message was not confirmed")

// lane is a key of a topic. A message with no key is alone in its lane.
type lane struct {
	topic, key string
	alone      int
}

// Send publishes msgs in batches and returns the result of each. After a failure
// its key's later messages are not sent. Nor is any batch once stop, which may be
// nil, returns true.
func Send(ctx context.Context, publish func(context.Context, ...transports.Message) error, msgs []transports.Message, stop func() bool) []transports.Result {
	laneOf := func(i int) lane {
		if msgs[i].Key == "" {
			return lane{alone: i}
		}
		return lane{topic: msgs[i].Topic, key: msgs[i].Key}
	}
	var queue Queue[lane, int]
	for i := range msgs {
		queue.Push(laneOf(i), i)
	}
	results := transports.Fail(len(msgs), transports.Refused, ErrBehind).Results
	failed := map[lane]bool{}
	for !queue.Empty() && (stop == nil || !stop()) {
		var batch []transports.Message
		var places []int
		for _, i := range queue.Next(transports.MaxBatch) {
			if !failed[laneOf(i)] {
				batch, places = append(batch, msgs[i]), append(places, i)
			}
		}
		if len(batch) == 0 {
			continue
		}
		for n, result := range transports.Results(len(batch), publish(ctx, batch...)) {
			results[places[n]] = result
			if result.Err != nil {
				failed[laneOf(places[n])] = true
			}
		}
	}
	return results
}
