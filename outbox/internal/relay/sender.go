package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/outbox/internal/store"
	"github.com/lanebus/lanebus/transports"
)

// publishTimeout ends a wave that the broker never answers, so that it is tried again.
const publishTimeout = 30 * time.Second

// startSenders gives a goroutine to each topic that has rows and none.
func (h *hand) startSenders(ctx context.Context) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.topics {
		if t.sending || t.queue.Empty() {
			continue
		}
		t.sending = true
		h.senders.Go(func() {
			for wave := h.nextWave(t); len(wave) > 0; wave = h.nextWave(t) {
				h.record(t, wave, h.publish(ctx, wave))
			}
		})
	}
}

// nextWave returns no rows when the sender must end.
func (h *hand) nextWave(t *topic) []*store.Row {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if t.halted || t.queue.Empty() || !now.Before(h.until) {
		t.sending = false
		if t.queue.Empty() && len(h.answers) > h.BatchSize/lanesPerBatch {
			Signal(h.attention) // a backlog is probably waiting
		}
		return nil
	}
	wave := t.queue.Next(h.waveSize(t))
	if len(wave) == 0 {
		t.sending, h.heldBack = false, true
		Signal(h.attention)
		return nil
	}
	t.waveStart = now
	h.flight.add(wave, 1)
	return wave
}

func (h *hand) publish(ctx context.Context, wave []*store.Row) []transports.Result {
	msgs := make([]transports.Message, len(wave))
	for i, row := range wave {
		if row.Err != nil {
			return transports.RefuseBatch(len(wave), i, row.Err).Results
		}
		msgs[i] = row.Message
	}
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	return transports.Results(len(msgs), h.Publish(ctx, msgs...))
}

// record files the broker's answers. Any failure halts the topic.
func (h *hand) record(t *topic, wave []*store.Row, results []transports.Result) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t.waveStart = time.Time{}
	h.flight.add(wave, -1)
	var cause error
	refusals := false
	for i, row := range wave {
		switch result := results[i]; {
		case result.Fate == transports.Stored:
		case errors.Is(result.Err, transports.ErrInvalid):
			row.Err, refusals = result.Err, true
		default:
			t.failed = append(t.failed, row)
			if cause == nil {
				cause = fmt.Errorf("%v: %w", result.Fate, result.Err)
			}
			continue
		}
		t.remove(row)
		h.answers = append(h.answers, row)
	}
	t.halted = refusals || cause != nil
	h.refusals = h.refusals || refusals
	if t.halted || t.err != nil || h.urgent() {
		Signal(h.attention)
	}
	switch {
	case refusals: // the other failures may be its doing, so they cost no pause
	case cause != nil:
		if t.err == nil {
			h.Logger.Warn("outbox: a topic's messages wait, and the relay keeps trying", "topic", t.name, "error", store.ErrorText(cause))
		}
		t.failures++
		t.err, t.retryAt = cause, time.Now().Add(backoff.Reconnect.Delay(t.failures))
	case t.err != nil:
		h.Logger.Info("outbox: a topic's messages flow again", "topic", t.name)
		t.err, t.failures = nil, 0
	}
}
