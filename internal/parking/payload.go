package parking

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lanebus/lanebus/transports"
)

// Message is a parked delivery, and the partition that it came from.
type Message struct {
	transports.Delivery
	Partition int
}

// A payload is its version, then fields that each begin with their length. A
// later release may add fields at the end, which this one ignores.
const payloadVersion = 1

var errPayload = errors.New("the parked message is damaged")

// Encode returns the stored form of a delivery of t. Keys, IDs and headers may be any bytes.
func Encode(t transports.Transport, m *transports.Delivery, partition int) []byte {
	var unreadable, original []byte
	if keeper, ok := t.(transports.OriginalKeeper); ok && m.Original != nil {
		original = keeper.MarshalOriginal(&m.Message)
	}
	if m.Err != nil {
		unreadable = []byte("!" + m.Err.Error())
	}
	b := append(make([]byte, 0, 128+len(m.Body)), payloadVersion)
	b = appendContent(b, &m.Message)
	b = appendField(b, binary.AppendVarint(binary.AppendVarint(nil, int64(partition)), m.Position))
	return appendField(appendField(b, unreadable), original)
}

func appendContent(b []byte, m *transports.Message) []byte {
	var when, tombstone, headers []byte
	if !m.Time.IsZero() {
		when = binary.AppendVarint(binary.AppendVarint(nil, m.Time.Unix()), int64(m.Time.Nanosecond()))
	}
	if m.Tombstone {
		tombstone = []byte{1}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		headers = appendField(appendField(headers, name), m.Headers[name])
	}
	b = appendField(appendField(b, m.ID), m.Key)
	for _, field := range [...][]byte{when, tombstone, headers, m.Body} {
		b = appendField(b, field)
	}
	return b
}

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

// Decode reads a payload, whose bytes the message shares. One that cannot be read
// becomes the body of a delivery with an Err, so that it holds up its key alone.
func Decode(t transports.Transport, topic, key string, payload []byte) Message {
	m, original, err := decode(payload)
	if err != nil {
		m.Key, m.Body, m.Err = key, payload, err
	}
	m.Topic = topic
	if keeper, ok := t.(transports.OriginalKeeper); ok && len(original) > 0 {
		m.Original = keeper.UnmarshalOriginal(&m.Message, original)
	}
	return m
}

func decode(payload []byte) (m Message, original []byte, err error) {
	if len(payload) == 0 || payload[0] != payloadVersion {
		return m, nil, fmt.Errorf("%w, or of a later release", errPayload)
	}
	fields, ok := split(payload[1:])
	if !ok || len(fields) < 9 {
		return m, nil, errPayload
	}
	id, key, when, tombstone, body, place, unreadable := fields[0], fields[1], fields[2], fields[3], fields[5], fields[6], fields[7]
	headers, ok := split(fields[4])
	if !ok || len(headers)%2 != 0 {
		return m, nil, errPayload
	}
	m.ID, m.Key, m.Tombstone = string(id), string(key), len(tombstone) > 0
	if !m.Tombstone || len(body) > 0 {
		m.Body = body
	}
	if len(when) > 0 {
		m.Time = time.Unix(twoNumbers(when)).UTC()
	}
	if len(headers) > 0 {
		m.Headers = make(map[string]string, len(headers)/2)
	}
	for pair := range slices.Chunk(headers, 2) {
		m.Headers[string(pair[0])] = string(pair[1])
	}
	partition, position := twoNumbers(place)
	m.Partition, m.Position = int(partition), position
	if len(unreadable) > 0 {
		m.Err = errors.New(string(unreadable[1:]))
	}
	return m, fields[8], nil
}

func split(b []byte) (fields [][]byte, ok bool) {
	for len(b) > 0 {
		size, n := binary.Uvarint(b)
		if n <= 0 || size > uint64(len(b)-n) {
			return nil, false
		}
		end := n + int(size)
		fields, b = append(fields, b[n:end:end]), b[end:]
	}
	return fields, true
}

func twoNumbers(b []byte) (first, second int64) {
	first, n := binary.Varint(b)
	second, _ = binary.Varint(b[max(n, 0):])
	return first, second
}

// Digest identifies a message.
type Digest [16]byte

// DigestOf covers what the sender wrote, so it is the same wherever the message turns up.
func DigestOf(m *transports.Message) Digest { return digest(appendContent(nil, m)) }

// DigestAt also covers the place in a log, which tells equal messages apart.
func DigestAt(m *transports.Message, partition int, position int64) Digest {
	return digest(binary.AppendVarint(binary.AppendVarint(appendContent(nil, m), int64(partition)), position))
}

func digest(b []byte) Digest {
	sum := sha256.Sum256(b)
	return Digest(sum[:])
}
