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

// A log cannot remove one record. So a dead letter leaves the list by a record of
// marks, further on in the same topic, which names its offset. Marks have no key
// and just this header, whereas a letter always has the header of its ID.
const (
	headerMarks  = "lanebus-marks"
	marksVersion = "1"
)

// span is the offsets from its first number up to, but not including, its second.
type span [2]int64

// marks is a set of offsets, and the JSON value of a record of marks.
type marks struct {
	Removed []span `json:"removed"`
}

// isMarks reports whether r is a removal record and no letter.
func isMarks(r stored) bool {
	return r.Key == nil && len(r.Headers) == 1 && string(r.Headers[0].Key) == headerMarks &&
		strings.HasSuffix(r.at.topic, transports.DeadLetterSuffix)
}

// add takes offsets in rising order.
func (m *marks) add(offset int64) {
	if n := len(m.Removed); n > 0 && m.Removed[n-1][1] == offset {
		m.Removed[n-1][1]++
	} else {
		m.Removed = append(m.Removed, span{offset, offset + 1})
	}
}

// record returns the removal as it is stored.
func (m *marks) record() sarama.Record {
	value, _ := json.Marshal(m) // numbers cannot fail
	return sarama.Record{Value: value, Headers: []*sarama.RecordHeader{{Key: []byte(headerMarks), Value: []byte(marksVersion)}}}
}

// merge adds the marks in r. They can only speak of what came before them.
func (m *marks) merge(r stored) error {
	if version := string(r.Headers[0].Value); version != marksVersion {
		return fmt.Errorf("the marks at offset %d are of version %q, which takes a newer Lanebus: %w", r.offset, version, errors.ErrUnsupported)
	}
	var more marks
	if err := json.Unmarshal(r.Value, &more); err != nil {
		return fmt.Errorf("the marks at offset %d: %w", r.offset, err)
	}
	for _, s := range more.Removed {
		m.Removed = append(m.Removed, span{s[0], min(s[1], r.offset)})
	}
	return nil
}

// sweep returns a test for membership, to be called with rising offsets.
func (m *marks) sweep() func(offset int64) bool {
	ahead := slices.SortedFunc(slices.Values(m.Removed), func(a, b span) int { return cmp.Compare(a[0], b[0]) })
	return func(offset int64) bool {
		for len(ahead) > 0 && ahead[0][1] <= offset {
			ahead = ahead[1:]
		}
		return len(ahead) > 0 && ahead[0][0] <= offset
	}
}
