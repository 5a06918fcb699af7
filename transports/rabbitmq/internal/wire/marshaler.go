package wire

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

// Marshaler is the public package's Marshaler.
type Marshaler interface {
	Marshal(msg *message.Message) (amqp.Publishing, error)
	Unmarshal(delivery amqp.Delivery) (*message.Message, error)
}

// marshal rewrites a publishing from the built-in format to the marshaler's.
func marshal(custom Marshaler, plain amqp.Publishing) (p amqp.Publishing, err error) {
	defer blameMarshaler(&err)
	msg := message.NewMessage(HeaderText(plain.Headers[transports.HeaderID]), plain.Body)
	own, others := splitHeaders(plain.Headers)
	delete(others, transports.HeaderID)
	for name, value := range others {
		msg.Metadata[name] = HeaderText(value)
	}
	if p, err = custom.Marshal(msg); err != nil {
		return p, err
	}
	for name, value := range p.Headers {
		if _, ours := own[name]; !ours {
			own[name] = value
		}
	}
	p.Headers, p.DeliveryMode, p.ContentType = own, amqp.Persistent, cmp.Or(p.ContentType, plain.ContentType)
	return p, checkPublishing(&p)
}

// unmarshal rewrites a delivery from the marshaler's format to the built-in one.
func unmarshal(custom Marshaler, d amqp.Delivery) (plain amqp.Delivery, err error) {
	defer blameMarshaler(&err)
	var own amqp.Table
	own, d.Headers = splitHeaders(d.Headers)
	d.Acknowledger = nil
	msg, err := custom.Unmarshal(d)
	if err != nil {
		return plain, err
	}
	if msg == nil {
		return plain, errors.New("it returned no message")
	}
	d.Body, d.Headers = msg.Payload, make(amqp.Table, len(msg.Metadata)+len(own)+1)
	for name, value := range msg.Metadata {
		d.Headers[name] = value
	}
	maps.Copy(d.Headers, own)
	d.Headers[transports.HeaderID] = msg.UUID
	return d, nil
}

func splitHeaders(headers amqp.Table) (own, others amqp.Table) {
	own, others = amqp.Table{}, make(amqp.Table, len(headers))
	for name, value := range headers {
		if strings.HasPrefix(name, ownPrefix) {
			own[name] = HeaderText(value)
		} else {
			others[name] = HeaderText(value)
		}
	}
	return own, others
}

func blameMarshaler(err *error) {
	if panicked := recover(); panicked != nil {
		*err = fmt.Errorf("the marshaler panicked: %v", panicked)
	} else if *err != nil {
		*err = fmt.Errorf("the marshaler failed: %w", *err)
	}
}

// checkPublishing refuses what the client would stop writing halfway, which
// breaks the connection for every publisher.
func checkPublishing(p *amqp.Publishing) error {
	for _, property := range shortProperties(p) {
		if len(*property) > MaxShortString {
			return fmt.Errorf("a property is %d bytes, the limit is %d", len(*property), MaxShortString)
		}
	}
	for _, name := range routingHeaders {
		if value, given := p.Headers[name]; given {
			if _, list := value.([]any); !list {
				return fmt.Errorf("header %s is not an array", name)
			}
		}
	}
	if n := longestName(p.Headers); n > MaxShortString {
		return fmt.Errorf("a header name is %d bytes, the limit is %d", n, MaxShortString)
	}
	return p.Headers.Validate()
}

func longestName(field any) (longest int) {
	switch field := field.(type) {
	case amqp.Table:
		for name, value := range field {
			longest = max(longest, len(name), longestName(value))
		}
	case []any:
		for _, value := range field {
			longest = max(longest, longestName(value))
		}
	}
	return longest
}
