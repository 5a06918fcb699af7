package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/transports"
)

// retryRows bounds one round of retries. A round in which any succeeds is followed at once by the next.
const retryRows = 100

var retryPace = backoff.Policy{Min: time.Second, Max: 10 * time.Second}

// retries paces the attempts at parked rows whose cause may pass. Such a row
// stays parked while it is tried, so an operator always finds it, and it goes in
// a publish of its own, so the other keys of its topic never wait for it.
type retries struct {
	at       time.Time // zero if there is nothing to try
	fromLane int64
	rounds   int // in a row with no success
}

func (p *retries) expect() {
	if p.at.IsZero() {
		p.at = time.Now().Add(retryPace.Min)
	}
}

func (r *relay) retryParked(ctx, work context.Context) error {
	p := &r.retries
	if p.at.IsZero() || time.Now().Before(p.at) || r.active == 0 || r.buffer.isRetrying() {
		return nil
	}
	rows, more, err := r.Store.ReadRetrying(ctx, r.active, p.fromLane, min(retryRows, r.BatchSize), readBytes)
	switch {
	case err != nil:
		return err
	case len(rows) == 0 && p.fromLane == 0:
		*p = retries{}
		return nil
	case more:
		p.fromLane = rows[len(rows)-1].Lane + 1
	default:
		p.fromLane = 0
	}
	if len(rows) > 0 {
		p.rounds++
		p.at = time.Now().Add(retryPace.Delay(p.rounds))
		r.buffer.retry(work, rows)
	}
	return nil
}

// noteParking follows up on the rows that Finish has parked or freed.
func (r *relay) noteParking(rows []*sqlstore.Row) {
	var parked, freed []*sqlstore.Row
	for _, row := range rows {
		switch {
		case row.Err != nil && !row.Retrying:
			r.Logger.Error("outbox: a message is refused for good, and its key is parked",
				"topic", row.Message.Topic, "id", row.Message.ID, "error", sqlstore.ErrorText(row.Err))
		case row.Err != nil && !row.Parked:
			parked = append(parked, row)
		case row.Err == nil && row.Parked:
			freed = append(freed, row)
		}
	}
	for _, rows := range groupBy(parked, topicOf) {
		r.retries.expect()
		r.Logger.Warn("outbox: messages are refused, and their keys are parked while the relay keeps trying",
			"topic", topicOf(rows[0]), "keys", len(rows), "first_id", rows[0].Message.ID, "error", sqlstore.ErrorText(rows[0].Err))
	}
	for _, rows := range groupBy(freed, topicOf) {
		r.cursors.rewind(wholeTopic(topicOf(rows[0])), 0)
		r.retries.at, r.retries.rounds, r.readAt = time.Now(), 0, time.Time{}
		r.Logger.Info("outbox: parked keys flow again", "topic", topicOf(rows[0]), "keys", len(rows))
	}
}

func topicOf(row *sqlstore.Row) string { return row.Message.Topic }

func (b *buffer) isRetrying() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.retrying) > 0
}

// retry publishes parked rows once, and files the answers.
func (b *buffer) retry(ctx context.Context, rows []*sqlstore.Row) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !time.Now().Before(b.until) {
		return
	}
	rows = slices.DeleteFunc(rows, func(row *sqlstore.Row) bool { return b.rows[row.ID] != nil })
	for _, row := range rows {
		b.rows[row.ID], b.retrying[row.ID] = row, scope{topicOf(row), row.Lane}
		b.bytes += row.Size
	}
	for _, ofTopic := range groupBy(rows, topicOf) {
		b.senders.Go(func() {
			sent, results := b.publishEach(ctx, groupBy(ofTopic, routeOf))
			b.mu.Lock()
			defer b.mu.Unlock()
			for i, row := range sent {
				row.Err = results[i].Err
				row.Retrying = !errors.Is(row.Err, transports.ErrInvalid)
			}
			b.answers = append(b.answers, sent...)
			Signal(b.attention)
		})
	}
}
