package rabbitmq

import (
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
)

// brokerHeader reports whether RabbitMQ reads or writes a header of this name.
// A string in CC or BCC makes it close the channel.
func brokerHeader(name string) bool {
	if !strings.HasPrefix(name, "x-") {
		return name == "CC" || name == "BCC"
	}
	return deliveryCounter(name) || name == "x-death" ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// deliveryCounter reports a header that counts closed channels, not attempts.
func deliveryCounter(name string) bool {
	return name == "x-delivery-count" || name == "x-acquired-count"
}

// wireFormat turns deliveries into messages. An [encoder] does the reverse.
type wireFormat struct{ marshaler Marshaler }

// encoder reuses its table, so a publishing is valid until the next.
type encoder struct {
	table    amqp.Table
	lastTime time.Time
	timeText any
}

func (e *encoder) encode(m *transports.Message) amqp.Publishing {
	if e.table == nil {
		e.table = make(amqp.Table, len(m.Headers)+3)
	}
	clear(e.table)
	p := amqp.Publishing{Headers: e.table, Body: m.Body, DeliveryMode: amqp.Persistent}
	_, event := m.Headers[transports.HeaderEventSpec]
	for name, value := range m.Headers {
		switch {
		case name == transports.HeaderContentType && value != "" && len(value) <= maxShortString:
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

func (w wireFormat) decode(topic string, d *amqp.Delivery) transports.Delivery {
	out := transports.Delivery{Position: int64(d.DeliveryTag), RoutingKey: d.RoutingKey}
	if w.marshaler != nil {
		plain, err := unmarshal(w.marshaler, *d)
		if out.Err = err; err == nil {
			out.Message = decodePlain(topic, &plain)
			return out
		}
	}
	out.Message = decodePlain(topic, d)
	return out
}

func decodePlain(topic string, d *amqp.Delivery) transports.Message {
	m := transports.Message{Topic: topic, ID: d.MessageId, Body: d.Body, Time: d.Timestamp}
	set := func(name, value string) {
		if m.Headers == nil {
			m.Headers = make(map[string]string, len(d.Headers))
		}
		m.Headers[name] = value
	}
	_, event := d.Headers[amqpEventSpec]
	for name, field := range d.Headers {
		value := headerText(field)
		switch {
		case name == transports.HeaderID:
			if value != "" {
				m.ID = value
			}
		case name == transports.HeaderKey:
			m.Key = value
		case name == transports.HeaderTime:
			if at, err := time.Parse(time.RFC3339Nano, value); err == nil {
				m.Time = at
			}
		case name == transports.HeaderTombstone:
			m.Tombstone = value == "true" && len(d.Body) == 0
		case deliveryCounter(name):
		case event && strings.HasPrefix(name, transports.EventPrefixAMQP):
			set(transports.EventPrefix+name[len(transports.EventPrefixAMQP):], value)
		default:
			set(unescape(name), value)
		}
	}
	if _, given := m.Headers[transports.HeaderContentType]; d.ContentType != "" && !given {
		set(transports.HeaderContentType, d.ContentType)
	}
	if m.Tombstone {
		m.Body = nil
	}
	return m
}

func unescape(name string) string {
	if inner, ok := strings.CutPrefix(name, escapePrefix); ok && (brokerHeader(inner) || strings.HasPrefix(inner, transports.EventPrefixAMQP)) {
		return inner
	}
	return name
}
