// Package wire turns messages into AMQP publishings and back, and keeps what another
// client's message had besides. It does no I/O.
package wire

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

const (
	ownPrefix = "lanebus-"

	// escapePrefix hides a user's header from the broker, which would act on it.
	escapePrefix = ownPrefix + "raw-"

	amqpEventSpec = transports.EventPrefixAMQP + "specversion"

	// The headers that the bus reads a correlation ID from.
	headerCorrelation          = transports.EventPrefix + "correlationid"
	headerWatermillCorrelation = "correlation_id"
)

// routingHeaders add routing keys to a message.
var routingHeaders = [...]string{"CC", "BCC"}

// brokerHeader reports whether RabbitMQ reads or writes a header of this name.
// A string in CC or BCC makes it close the channel.
func brokerHeader(name string) bool {
	if !strings.HasPrefix(name, "x-") {
		return slices.Contains(routingHeaders[:], name)
	}
	return deliveryCounter(name) || name == "x-death" ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// deliveryCounter reports a header that counts closed channels, not attempts.
func deliveryCounter(name string) bool {
	return name == "x-delivery-count" || name == "x-acquired-count"
}

func fitsProperty(value string) bool { return value != "" && len(value) <= MaxShortString }

// Format turns deliveries into messages. An [encoder] does the reverse.
type Format struct{ Marshaler Marshaler }

// Encoder reuses its table, so a publishing is valid until the next.
type Encoder struct {
	Format
	user      string // whom the connection logged in as
	frameSize int

	table    amqp.Table
	lastTime time.Time
	timeText any
}

// NewEncoder is for one goroutine's messages on one connection.
func (w Format) NewEncoder(user string, frameSize int) Encoder {
	return Encoder{Format: w, user: user, frameSize: frameSize}
}

// Prepare returns m as it is to be sent. A foreign message, which is a dead letter or a
// redrive, is made to fit. An internal one is not for the user's marshaler.
func (e *Encoder) Prepare(m *transports.Message, foreign, internal bool) (amqp.Publishing, error) {
	p, err := e.format(m, foreign, internal)
	if err != nil {
		return p, err
	}
	limit := cmp.Or(e.frameSize, defaultFrameBytes) - frameReserve
	if foreign {
		fitHeaders(&p, limit)
	} else if size := headerBytes(&p); size > limit {
		return p, fmt.Errorf("the headers are %d bytes, and the broker's frame_max leaves %d", size, limit)
	}
	return p, nil
}

// format gives a dead letter or a redrive the form that its original had.
func (e *Encoder) format(m *transports.Message, foreign, internal bool) (amqp.Publishing, error) {
	if o, ok := m.Original.(*original); ok && foreign && o.readsAs(m) {
		return o.copyFor(m, e.user), nil
	}
	p := e.encode(m)
	if e.Marshaler != nil && !internal {
		if custom, err := marshal(e.Marshaler, p); err == nil || !foreign {
			return custom, err
		}
	}
	return p, nil
}

func (e *Encoder) encode(m *transports.Message) amqp.Publishing {
	if e.table == nil {
		e.table = make(amqp.Table, len(m.Headers)+3)
	}
	clear(e.table)
	p := amqp.Publishing{Headers: e.table, Body: m.Body, DeliveryMode: amqp.Persistent}
	_, event := m.Headers[transports.HeaderEventSpec]
	for name, value := range m.Headers {
		switch {
		case name == transports.HeaderContentType && fitsProperty(value):
			// Watermill reads no property, so a plain message keeps the header too.
			if p.ContentType = value; event {
				continue
			}
		case event && strings.HasPrefix(name, transports.EventPrefix):
			name = transports.EventPrefixAMQP + name[len(transports.EventPrefix):]
		case brokerHeader(name), event && strings.HasPrefix(name, transports.EventPrefixAMQP):
			name = escapePrefix + name
		}
		e.table[name] = value
	}
	e.table[transports.HeaderID] = m.ID
	if m.Key != "" {
		e.table[transports.HeaderKey] = m.Key
	}
	if !m.Time.IsZero() {
		if !m.Time.Equal(e.lastTime) {
			e.lastTime, e.timeText = m.Time, m.Time.UTC().Format(time.RFC3339Nano)
		}
		e.table[transports.HeaderTime] = e.timeText
	}
	if m.Tombstone {
		e.table[transports.HeaderTombstone] = "true"
	}
	return p
}

// Decode reads a delivery of ours or of any other client.
func (w Format) Decode(topic string, d *amqp.Delivery) transports.Delivery {
	out := transports.Delivery{Position: int64(d.DeliveryTag), RoutingKey: d.RoutingKey, Redelivered: d.Redelivered}
	source := d
	if w.Marshaler != nil {
		var plain amqp.Delivery
		if plain, out.Err = unmarshal(w.Marshaler, *d); out.Err == nil {
			source = &plain
		}
	}
	var exact bool
	if out.Message, exact = decodePlain(topic, source); !exact || w.Marshaler != nil {
		out.Original = newOriginal(d, out.Message)
	}
	return out
}

// decodePlain also reports whether encoding m gives d again, as it does for what we send.
func decodePlain(topic string, d *amqp.Delivery) (m transports.Message, exact bool) {
	m = transports.Message{Topic: topic, ID: d.MessageId, Body: d.Body, Time: d.Timestamp}
	set := func(name, value string) {
		if m.Headers == nil {
			m.Headers = make(map[string]string, len(d.Headers))
		}
		m.Headers[name] = value
	}
	_, event := d.Headers[amqpEventSpec]
	hasID, odd := false, hasProperties(d)
	for name, field := range d.Headers {
		value, text := field.(string)
		if !text {
			value, odd = HeaderText(field), odd || !deliveryCounter(name)
		}
		switch {
		case name == transports.HeaderID:
			if hasID = true; value != "" {
				m.ID = value
			}
		case name == transports.HeaderKey:
			m.Key, odd = value, odd || value == ""
		case name == transports.HeaderTime:
			if at, err := time.Parse(time.RFC3339Nano, value); err == nil {
				m.Time = at
			} else {
				odd = true
			}
		case name == transports.HeaderTombstone:
			m.Tombstone = value == "true" && len(d.Body) == 0
			odd = odd || !m.Tombstone
		case deliveryCounter(name):
		case propertyHeader(name):
			odd = true
		case event && strings.HasPrefix(name, transports.EventPrefixAMQP):
			set(transports.EventPrefix+name[len(transports.EventPrefixAMQP):], value)
		default:
			set(unescape(name), value)
			odd = odd || brokerHeader(name) || name == transports.HeaderEventSpec || event && strings.HasPrefix(name, transports.EventPrefix)
		}
	}
	switch header, given := m.Headers[transports.HeaderContentType]; {
	case !given && d.ContentType != "":
		set(transports.HeaderContentType, d.ContentType)
		odd = odd || !event
	case fitsProperty(header):
		odd = odd || event || header != d.ContentType
	default:
		odd = odd || d.ContentType != ""
	}
	if d.CorrelationId != "" && m.Headers[headerCorrelation] == "" && m.Headers[headerWatermillCorrelation] == "" {
		set(headerCorrelation, d.CorrelationId)
	}
	if m.Tombstone {
		m.Body = nil
	}
	return m, hasID && !odd
}

func unescape(name string) string {
	if inner, ok := strings.CutPrefix(name, escapePrefix); ok && (brokerHeader(inner) || strings.HasPrefix(inner, transports.EventPrefixAMQP)) {
		return inner
	}
	return name
}
