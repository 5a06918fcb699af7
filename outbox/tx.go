package outbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/eventsource"
	"github.com/lanebus/lanebus/internal/ids"
	"github.com/lanebus/lanebus/internal/observe"
	"github.com/lanebus/lanebus/internal/sqlstore"
	"github.com/lanebus/lanebus/outbox/internal/core"
	"github.com/lanebus/lanebus/outbox/internal/relay"
	"github.com/lanebus/lanebus/transports"
)

// maxBatchBytes bounds the messages of one call to publish, which make one statement.
const maxBatchBytes = 256 << 20

const headerEventTime = transports.EventPrefix + "time"

// longestSource keeps room in an event's headers for what its relay will add.
var longestSource = strings.Repeat("/", eventsource.MaxBytes)

var errNilTx = errors.New("the transaction is nil")

// Tx is a [bus.Publisher] that writes in the caller's transaction. The caller
// commits or rolls back.
type Tx core.Tx

func (t *Tx) parts() (*core.Box, database.Querier) { return (*core.Tx)(t).Parts() }

// Publish stores encoded messages; most programs call [bus.Topic.Publish]
// instead. If one breaks a limit, none is stored, the error wraps
// [bus.ErrInvalid], and the transaction can go on.
func (t *Tx) Publish(ctx context.Context, msgs ...transports.Message) error {
	box, in := t.parts()
	msgs, err := t.admit(ctx, msgs)
	if err == nil && len(msgs) > 0 {
		err = box.Hinted(func(notify bool) error { return box.Insert(ctx, in, msgs, notify) })
	}
	return failed("publish", err)
}

// At returns a publisher whose messages are held until due, by the database's
// clock. Each then joins its key's order, with due as its time.
func (t *Tx) At(due time.Time) bus.Publisher {
	return bus.PublisherFunc(func(ctx context.Context, msgs ...transports.Message) error {
		if due.IsZero() {
			return failed("schedule", refuse(msgs, fmt.Errorf("%w: the due time is not set", bus.ErrInvalid)))
		}
		msgs, err := t.admit(ctx, dated(msgs, due))
		if err != nil || len(msgs) == 0 {
			return failed("schedule", err)
		}
		box, in := t.parts()
		insert := func(notify bool) error { return box.Schedule(ctx, in, msgs, due, notify) }
		if time.Until(due) > relay.MaxDueEvery {
			return failed("schedule", insert(false))
		}
		return failed("schedule", box.Hinted(insert))
	})
}

// After is [Tx.At] for delay from now.
func (t *Tx) After(delay time.Duration) bus.Publisher { return t.At(time.Now().Add(delay)) }

// Cancel is [Outbox.Cancel] in the transaction.
func (t *Tx) Cancel(ctx context.Context, ids ...string) (int, error) {
	box, in := t.parts()
	if in == nil {
		return 0, failed("cancel", errNilTx)
	}
	// No message has such an ID, and PostgreSQL would end the transaction over it.
	n, err := box.Cancel(ctx, in, slices.DeleteFunc(slices.Clone(ids), notText))
	return int(n), failed("cancel", err)
}

// Cancel deletes the scheduled messages that have these IDs, and returns how
// many. One that has fallen due is on its way, and is not counted.
func (o *Outbox) Cancel(ctx context.Context, ids ...string) (int, error) {
	return (*Tx)((*core.Handle)(o).Tx(o.box().DB)).Cancel(ctx, ids...)
}

func notText(s string) bool { return !utf8.ValidString(s) || strings.Contains(s, "\x00") }

func refuse(msgs []transports.Message, cause error) error {
	return transports.Fail(len(msgs), transports.Refused, cause)
}

// admit checks msgs before the database sees them. It returns them with an ID
// and a time each, and events with a source, so that a repeat is the same message.
func (t *Tx) admit(ctx context.Context, msgs []transports.Message) ([]transports.Message, error) {
	box, in := t.parts()
	if in == nil {
		return nil, errNilTx
	}
	if to := box.RelayedTo.Load(); to != nil {
		observe.PublishIn(ctx).To(*to)
	}
	var asSent []transports.Message
	if source := box.Source.Load(); source != nil {
		msgs = eventsource.Fill(msgs, *source)
		asSent = msgs
	} else {
		asSent = eventsource.Fill(msgs, longestSource)
	}
	if err := transports.Check(asSent); err != nil {
		return nil, err
	}
	bytes, copied := 0, false
	for i := range msgs {
		bytes += sqlstore.Size(&msgs[i])
		if msgs[i].ID != "" && !msgs[i].Time.IsZero() {
			continue
		}
		if !copied {
			msgs, copied = slices.Clone(msgs), true
		}
		m, now := &msgs[i], time.Now()
		if m.ID == "" {
			m.ID = ids.New(now)
		}
		if m.Time.IsZero() {
			m.Time = now
		}
	}
	if bytes > maxBatchBytes {
		return nil, refuse(msgs, fmt.Errorf("%w: the batch is %d bytes, the limit is %d", bus.ErrInvalid, bytes, maxBatchBytes))
	}
	return msgs, nil
}

// dated returns a copy of msgs with the time due, so that a TTL counts from then.
func dated(msgs []transports.Message, due time.Time) []transports.Message {
	msgs = slices.Clone(msgs)
	for i := range msgs {
		m := &msgs[i]
		m.Time = due
		if _, isEvent := m.Headers[headerEventTime]; isEvent {
			m.Headers = maps.Clone(m.Headers)
			m.Headers[headerEventTime] = due.UTC().Format(time.RFC3339Nano)
		}
	}
	return msgs
}
