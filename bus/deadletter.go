package bus

import (
	"context"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/transports"
)

const (
	maxErrorBytes = 2048

	// deadLetterTimeout frees the listener when the broker does not answer.
	deadLetterTimeout = 15 * time.Second
)

// deadLetter finishes the item only once the broker has confirmed its copy.
// Until then the key waits, and the handler does not run again.
func (s *subscription) deadLetter(it *lanes.Item, doom *lanes.Doom) lanes.Result {
	cause := clip(doom.Cause.Error())
	letter := it.Message
	letter.Topic, letter.Config = s.spec.DeadLetters(), nil
	letter.Headers = make(map[string]string)
	maps.Copy(letter.Headers, it.Headers)
	maps.Copy(letter.Headers, map[string]string{
		transports.HeaderDeadError:        cause,
		transports.HeaderDeadAttempts:     strconv.Itoa(doom.Attempts),
		transports.HeaderDeadTime:         time.Now().UTC().Format(time.RFC3339Nano),
		transports.HeaderDeadTopic:        s.spec.Topic,
		transports.HeaderDeadSubscription: s.spec.Name,
		transports.HeaderDeadPartition:    strconv.Itoa(it.Partition()),
		transports.HeaderDeadPosition:     strconv.FormatInt(it.Position, 10),
	})

	ctx, cancel := context.WithTimeout(it.Context(), deadLetterTimeout)
	defer cancel()
	if err := s.transport.DeadLetter(ctx, s.spec, letter); err != nil {
		return lanes.Result{Verdict: lanes.Unburied, Delay: backoff.Reconnect.Delay(it.Setbacks + 1), Err: err, Doom: doom}
	}
	s.log.Warn("bus: dead-lettered a message", "id", clip(it.ID), "key", clip(it.Key), "attempts", doom.Attempts, "error", cause)
	return lanes.Result{Verdict: lanes.DeadLettered}
}

// clip makes text of any origin fit for a header or a log.
func clip(text string) string {
	const ellipsis = "…"
	cut := len(text) > maxErrorBytes
	if cut {
		text = text[:maxErrorBytes-len(ellipsis)]
	}
	text = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "?"), "?")
	if cut {
		text += ellipsis
	}
	return text
}
