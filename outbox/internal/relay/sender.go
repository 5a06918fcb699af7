package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/internal/createonly"
	"github.com/lanebus/lanebus/internal/sqlstore"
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
				sent, results := h.publishEach(ctx, h.split(wave))
				h.record(t, sent, results)
			}
		})
	}
}

// nextWave returns no rows when the sender must end.
func (h *hand) nextWave(t *topic) []*sqlstore.Row {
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

func (h *hand) split(wave []*sqlstore.Row) [][]*sqlstore.Row {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.blame.split(wave)
}

// publishEach publishes the groups in turn, and returns their rows with the result of each.
func (h *hand) publishEach(ctx context.Context, groups [][]*sqlstore.Row) (rows []*sqlstore.Row, results []transports.Result) {
	ctx, cancel := context.WithTimeout(createonly.With(ctx), publishTimeout)
	defer cancel()
	for _, group := range groups {
		rows, results = append(rows, group...), append(results, h.publish(ctx, group)...)
	}
	return rows, results
}

func (h *hand) publish(ctx context.Context, wave []*sqlstore.Row) []transports.Result {
	msgs := make([]transports.Message, len(wave))
	for i, row := range wave {
		if row.Err != nil {
			return transports.RefuseBatch(len(wave), i, row.Err).Results
		}
		msgs[i] = row.Message
	}
	return transports.Results(len(msgs), h.Publish(ctx, msgs...))
}

// record files the broker's answers. Any failure halts the topic until its rows
// are read again, and only that of a whole wave makes it pause.
func (h *hand) record(t *topic, wave []*sqlstore.Row, results []transports.Result) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t.waveStart = time.Time{}
	h.flight.add(wave, -1)
	stored := slices.ContainsFunc(results, func(r transports.Result) bool { return r.Fate == transports.Stored })
	if stored {
		h.blame.successes[t.name]++
	}
	// An invalid message can get its whole batch refused, which is no fault of the rest.
	spoilt := slices.ContainsFunc(results, func(r transports.Result) bool { return errors.Is(r.Err, transports.ErrInvalid) })
	var cause error
	refusals := false
	for i, row := range wave {
		switch result := results[i]; {
		case result.Fate == transports.Stored:
		case errors.Is(result.Err, transports.ErrInvalid):
			row.Err, refusals = result.Err, true
		case !spoilt && h.blame.failed(row, result.Err, stored):
			row.Err, row.Retrying, refusals = result.Err, true, true
		default:
			t.failed = append(t.failed, row)
			if cause == nil {
				cause = fmt.Errorf("%v: %w", result.Fate, result.Err)
			}
			continue
		}
		t.remove(row)
		delete(h.blame.suspects, row.ID)
		h.answers = append(h.answers, row)
	}
	t.halted = refusals || cause != nil
	h.refusals = h.refusals || refusals
	if t.halted || t.err != nil || h.urgent() {
		Signal(h.attention)
	}
	switch {
	case refusals: // the other failures may be its doing, so they cost no pause
	case cause != nil && !stored:
		if t.err == nil {
			h.Logger.Warn("outbox: a topic's messages wait, and the relay keeps trying", "topic", t.name, "error", errorText(cause))
		}
		t.failures++
		t.err, t.retryAt = cause, time.Now().Add(backoff.Reconnect.Delay(t.failures))
	case t.err != nil:
		h.Logger.Info("outbox: a topic's messages flow again", "topic", t.name)
		t.err, t.failures = nil, 0
	}
}
