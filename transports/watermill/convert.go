package watermill

import (
	"bytes"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/transports"
)

// toWatermill copies the body, because Watermill's side may keep or change it.
func toWatermill(m transports.Message) *message.Message {
	msg := message.NewMessage(m.ID, nil)
	maps.Copy(msg.Metadata, m.Headers)
	if m.Key != "" {
		msg.Metadata[transports.HeaderKey] = m.Key
	}
	if !m.Time.IsZero() {
		msg.Metadata[transports.HeaderTime] = m.Time.UTC().Format(time.RFC3339Nano)
	}
	if m.Tombstone {
		msg.Metadata[transports.HeaderTombstone] = "true"
	} else if msg.Payload = bytes.Clone(m.Body); msg.Payload == nil {
		msg.Payload = []byte{} // on Kafka, nil would delete the key
	}
	return msg
}

func fromWatermill(topic string, msg *message.Message) transports.Message {
	m := transports.Message{Topic: topic, ID: msg.UUID, Key: msg.Metadata[transports.HeaderKey], Body: msg.Payload}
	if len(msg.Payload) == 0 && msg.Metadata[transports.HeaderTombstone] == "true" {
		m.Body, m.Tombstone = nil, true
	}
	if at, err := time.Parse(time.RFC3339Nano, msg.Metadata[transports.HeaderTime]); err == nil {
		m.Time = at
	}
	for name, value := range msg.Metadata {
		switch name {
		case transports.HeaderID, transports.HeaderKey, transports.HeaderTime, transports.HeaderTombstone:
			continue
		}
		if m.Headers == nil {
			m.Headers = make(map[string]string, len(msg.Metadata))
		}
		m.Headers[name] = value
	}
	return m
}
