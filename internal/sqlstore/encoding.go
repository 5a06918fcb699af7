package sqlstore

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/lanebus/lanebus/internal/safetext"
	"github.com/lanebus/lanebus/transports"
)

// Lane returns the number that the rows of one key of one topic share. It is
// stored, so it never changes. The hash is one in which users cannot choose a
// key that shares another's lane. A message with no key gets a lane to itself.
func Lane(topic, key string) int64 {
	if key == "" {
		return rand.Int64() //nolint:gosec // it only spreads rows
	}
	sum := sha256.Sum256([]byte(topic + "\x00" + key))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}

// AppendHeaders writes each name and value as its length, a varint, and its
// bytes. JSON could not hold a value that is not UTF-8.
func AppendHeaders(to []byte, headers map[string]string) []byte {
	if len(headers) == 0 {
		return to
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		for _, text := range [...]string{name, headers[name]} {
			to = append(binary.AppendUvarint(to, uint64(len(text))), text...)
		}
	}
	return to
}

// ParseHeaders reads what [AppendHeaders] wrote.
func ParseHeaders(encoded []byte) (map[string]string, error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	headers, all := map[string]string{}, string(encoded)
	for at := 0; at < len(all); {
		var pair [2]string
		for i := range pair {
			size, width := binary.Uvarint(encoded[at:])
			if width <= 0 || size > uint64(len(all)-at-width) {
				return nil, errors.New("the row's headers are cut short")
			}
			at += width + int(size)
			pair[i] = all[at-int(size) : at]
		}
		// A source that a relay put in front outlasts the writer's empty one.
		if pair[1] != "" || headers[pair[0]] == "" {
			headers[pair[0]] = pair[1]
		}
	}
	return headers, nil
}

// ErrorText is err as an outbox stores it.
func ErrorText(err error) string { return safetext.ClipTo(err.Error(), 1024) }

// Size is about how many bytes m takes in a row and in memory.
func Size(m *transports.Message) int {
	const overhead = 200
	size := overhead + len(m.Topic) + len(m.ID) + len(m.Key) + len(m.Body)
	for name, value := range m.Headers {
		size += len(name) + len(value)
	}
	return size
}
