package kafka

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

// A log cannot remove one record. So a dead letter leaves the list by a removal
// record, further on in the same topic, which names its offset. That has no key
// and just this header, whereas a letter always has the header of its ID.
const (
	headerRemoval  = "lanebus-marks"
	removalVersion = "1"
)

// span is the offsets from its first number up to, but not including, its second.
type span [2]int64

// removal is a set of offsets, and the JSON value of a removal record.
type removal struct {
	Removed []span `json:"removed"`
}

// isRemoval reports whether r is a removal record and no letter.
func isRemoval(r stored) bool {
	return r.Key == nil && len(r.Headers) == 1 && string(r.Headers[0].Key) == headerRemoval &&
		strings.HasSuffix(r.at.topic, transports.DeadLetterSuffix)
}

// add takes offsets in rising order.
func (m *removal) add(offset int64) {
	if n := len(m.Removed); n > 0 && m.Removed[n-1][1] == offset {
		m.Removed[n-1][1]++
	} else {
		m.Removed = append(m.Removed, span{offset, offset + 1})
	}
}

// record returns the removal as it is stored.
func (m *removal) record() sarama.Record {
	value, _ := json.Marshal(m) // numbers cannot fail
	return sarama.Record{Value: value, Headers: []*sarama.RecordHeader{{Key: []byte(headerRemoval), Value: []byte(removalVersion)}}}
}

// merge adds the offsets in r, which can only speak of what came before it.
func (m *removal) merge(r stored) error {
	if version := string(r.Headers[0].Value); version != removalVersion {
		return fmt.Errorf("the removal record at offset %d is of version %q, which takes a newer Lanebus: %w", r.offset, version, errors.ErrUnsupported)
	}
	var more removal
	if err := json.Unmarshal(r.Value, &more); err != nil {
		return fmt.Errorf("the removal record at offset %d: %w", r.offset, err)
	}
	for _, s := range more.Removed {
		m.Removed = append(m.Removed, span{s[0], min(s[1], r.offset)})
	}
	return nil
}

// sweep returns a test for membership, to be called with rising offsets.
func (m *removal) sweep() func(offset int64) bool {
	ahead := slices.SortedFunc(slices.Values(m.Removed), func(a, b span) int { return cmp.Compare(a[0], b[0]) })
	return func(offset int64) bool {
		for len(ahead) > 0 && ahead[0][1] <= offset {
			ahead = ahead[1:]
		}
		return len(ahead) > 0 && ahead[0][0] <= offset
	}
}
