package feed

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanebus/lanebus/transports"
)

// The envelope of a public event repeats its message's ID and time.
const (
	headerEventID   = transports.EventPrefix + "id"
	headerEventTime = transports.EventPrefix + "time"
)

var errTooLate = errors.New("feed: the translation has returned, so its publisher is closed")

// collector takes the messages of one event.
type collector struct {
	feed, eventID, key string
	position           int64
	time               time.Time

	mu      sync.Mutex
	msgs    []transports.Message
	refusal error
	closed  bool
}

func (c *collector) Publish(_ context.Context, msgs ...transports.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return transports.Fail(len(msgs), transports.Refused, errTooLate)
	}
	before := len(c.msgs)
	for _, m := range msgs {
		m.Body, m.Headers = bytes.Clone(m.Body), maps.Clone(m.Headers) // the caller may reuse them
		c.stamp(&m)
		c.msgs = append(c.msgs, m)
	}
	if err := transports.Check(c.msgs[before:]); err != nil {
		c.msgs, c.refusal = c.msgs[:before], err
		return err
	}
	return nil
}

func (c *collector) close() ([]transports.Message, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	return c.msgs, c.refusal
}

func (c *collector) stamp(m *transports.Message) {
	// Counting by topic lets a translation add a topic without changing old IDs.
	var nth uint64
	for i := range c.msgs {
		if c.msgs[i].Topic == m.Topic {
			nth++
		}
	}
	m.ID = c.derivedID(m.Topic, nth)
	if _, enveloped := m.Headers[transports.HeaderEventSpec]; !enveloped {
		return
	}
	m.Headers[headerEventID] = m.ID
	// m.Time stays the present, or a log's retention would delete old events on arrival.
	if !c.time.IsZero() {
		m.Headers[headerEventTime] = c.time.UTC().Format(time.RFC3339Nano)
	}
}

// derivedID returns a version 8 UUID. It must never change, or a repeat after
// an upgrade would not be recognised.
func (c *collector) derivedID(topic string, nth uint64) string {
	position, identity := uint64(0), c.eventID
	if identity == "" {
		position, identity = uint64(c.position), c.key
	}
	input := binary.AppendUvarint(binary.AppendUvarint(make([]byte, 0, 256), position), nth)
	for _, part := range [...]string{c.feed, identity, topic} {
		input = append(binary.AppendUvarint(input, uint64(len(part))), part...)
	}
	digest := sha256.Sum256(input)
	id := uuid.UUID(digest[:16])
	const version8, variantRFC = 0x80, 0x80
	id[6], id[8] = id[6]&0x0f|version8, id[8]&0x3f|variantRFC
	return id.String()
}
