package dispatch

import (
	"context"
	"maps"
	"strconv"
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/internal/safetext"
	"github.com/lanebus/lanebus/transports"
)

// deadLetterTimeout frees the listener when the broker does not answer.
const deadLetterTimeout = 15 * time.Second

// deadLetter finishes the item only once the broker has confirmed its copy.
// Until then the key waits, and the handler does not run again.
func (d *Dispatcher) deadLetter(it *lanes.Item, reason *lanes.DeadLetterReason) lanes.Result {
	cause := reason.Cause.Error()
	letter := it.Message
	letter.Topic, letter.Config = d.Subscription.DeadLetters(), nil
	letter.Headers = make(map[string]string)
	maps.Copy(letter.Headers, it.Headers)
	maps.Copy(letter.Headers, map[string]string{
		transports.HeaderDeadError:        cause,
		transports.HeaderDeadAttempts:     strconv.Itoa(reason.Attempts),
		transports.HeaderDeadTime:         time.Now().UTC().Format(time.RFC3339Nano),
		transports.HeaderDeadTopic:        d.Subscription.Topic,
		transports.HeaderDeadSubscription: d.Subscription.Name,
		transports.HeaderDeadPartition:    strconv.Itoa(it.Partition()),
		transports.HeaderDeadPosition:     strconv.FormatInt(it.Position, 10),
	})

	ctx, cancel := context.WithTimeout(it.Context(), deadLetterTimeout)
	defer cancel()
	if err := d.Transport.DeadLetter(ctx, d.Subscription, letter); err != nil {
		return lanes.Result{Verdict: lanes.DeadLetterFailed, Delay: backoff.Reconnect.Delay(it.Uncounted + 1), Err: err, DeadLetter: reason}
	}
	d.Log.Warn("bus: dead-lettered a message", "id", safetext.Clip(it.ID), "key", safetext.Clip(it.Key), "attempts", reason.Attempts, "error", cause)
	return lanes.Result{Verdict: lanes.DeadLettered, Err: reason.Cause}
}
