// Package wire turns messages into Kafka records and back.
package wire

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
)

const (
	// maxTimeSkew is how far from now a message's time may be and still serve as
	// its record's timestamp, which retention counts from.
	maxTimeSkew = 10 * time.Second

	// RecordOverhead and headerOverhead bound what the protocol adds.
	RecordOverhead = 36
	headerOverhead = 10

	slabBytes   = 64 << 10
	slabHeaders = 512
)

// The headers that carry a message's fields. They are only ever read.
var (
	nameID   = []byte(transports.HeaderID)
	nameTime = []byte(transports.HeaderTime)
)

// Stored is a record as a response holds it.
type Stored struct {
	*sarama.Record
	At     conn.TopicPartition
	Offset int64
	Stamp  time.Time
}

// Encoder builds records that share no memory with their messages, in a few
// allocations for a whole batch.
type Encoder struct {
	Now  time.Time
	Left int // messages still to come, to size the slabs by

	bytes    []byte
	headers  []sarama.RecordHeader
	pointers []*sarama.RecordHeader
}

// Encode fills r and returns its timestamp.
func (e *Encoder) Encode(m *transports.Message, r *sarama.Record) time.Time {
	stamp, timeText := e.timestamp(m.Time)
	size, count := len(m.Key)+len(m.Body)+len(m.ID)+len(timeText), 1+len(m.Headers)
	for name, value := range m.Headers {
		size += len(name) + len(value)
	}
	if timeText != "" {
		count++
	}
	e.reserve(size, count)

	if m.Key != "" {
		r.Key = keep(e, m.Key)
	}
	if !m.Tombstone {
		r.Value = keep(e, m.Body)
	}
	first := len(e.pointers)
	e.addHeader(nameID, keep(e, m.ID))
	for name, value := range m.Headers {
		e.addHeader(keep(e, name), keep(e, value))
	}
	if timeText != "" {
		e.addHeader(nameTime, keep(e, timeText))
	}
	r.Headers = e.pointers[first:len(e.pointers):len(e.pointers)]
	if o, ok := m.Original.(*original); ok {
		o.restore(m, r, timeText)
	}
	return stamp
}

// timestamp returns the record's time, and the text of HeaderTime if it needs one.
func (e *Encoder) timestamp(at time.Time) (time.Time, string) {
	switch {
	case at.IsZero():
		return e.Now, ""
	case e.Now.Sub(at).Abs() <= maxTimeSkew:
		return at, ""
	default:
		return e.Now, at.UTC().Format(time.RFC3339Nano)
	}
}

func (e *Encoder) reserve(size, headers int) {
	left := max(e.Left, 1)
	e.Left--
	if e.bytes == nil || cap(e.bytes)-len(e.bytes) < size {
		e.bytes = make([]byte, 0, max(size, int(min(int64(size)*int64(left), slabBytes))))
	}
	if cap(e.headers)-len(e.headers) < headers {
		n := max(headers, min(headers*left, slabHeaders))
		e.headers, e.pointers = make([]sarama.RecordHeader, 0, n), make([]*sarama.RecordHeader, 0, n)
	}
}

// keep never returns nil, which Kafka would store as null.
func keep[T string | []byte](e *Encoder, data T) []byte {
	from := len(e.bytes)
	e.bytes = append(e.bytes, data...)
	return e.bytes[from:len(e.bytes):len(e.bytes)]
}

func (e *Encoder) addHeader(name, value []byte) {
	e.headers = append(e.headers, sarama.RecordHeader{Key: name, Value: value})
	e.pointers = append(e.pointers, &e.headers[len(e.headers)-1])
}

// RecordSize is an upper bound on what a record takes in a batch.
func RecordSize(r *sarama.Record) int {
	size := RecordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// Decode reads a record. It copies what it keeps, or one slow message would
// hold on to the whole response that it came in. Of repeated headers the last wins.
func Decode(topic string, r *sarama.Record, stamp time.Time) transports.Message {
	m := transports.Message{Topic: topic, Time: stamp, Tombstone: r.Value == nil, Body: bytes.Clone(r.Value)}
	var id []byte
	// Our own records begin with their ID, and have no header that is null or repeated.
	odd := r.Key != nil && len(r.Key) == 0 || stamp.IsZero()
	fields := 0
	for i, h := range r.Headers {
		odd = odd || h.Value == nil || (i == 0) != (string(h.Key) == transports.HeaderID)
		switch string(h.Key) {
		case transports.HeaderID:
			id = h.Value
			fields++
		case transports.HeaderTime:
			if at, ok := parseTime(string(h.Value)); ok {
				m.Time, odd = at, odd || at.IsZero() || i < len(r.Headers)-1
				fields++
			}
		case transports.HeaderKey, transports.HeaderTombstone:
		default:
			if m.Headers == nil {
				m.Headers = make(map[string]string, len(r.Headers))
			}
			m.Headers[string(h.Key)] = string(h.Value)
		}
	}
	var both strings.Builder
	both.Grow(len(id) + len(r.Key))
	both.Write(id)
	both.Write(r.Key)
	m.ID, m.Key = both.String()[:len(id)], both.String()[len(id):]
	if m.Tombstone && m.Key == "" && isEvent(m.Headers) {
		m.Tombstone, odd = false, true // with no key it deletes nothing: it has no data
	}
	if odd || fields+len(m.Headers) != len(r.Headers) {
		m.Original = newOriginal(r, &m)
	}
	return m
}

// isEvent reports whether headers mark a CloudEvent, in any mode and spelling that the bus reads.
func isEvent(headers map[string]string) bool {
	for name, value := range headers {
		switch name {
		case transports.HeaderEventSpec, transports.EventPrefixAMQP + "specversion", "cloudEvents:specversion":
			return true
		}
		if strings.EqualFold(name, transports.HeaderContentType) && strings.HasPrefix(strings.ToLower(value), "application/cloudevents") {
			return true
		}
	}
	return false
}

// parseTime reads HeaderTime. A record's timestamp can lie past the year 9999,
// which Go writes and does not read.
func parseTime(text string) (time.Time, bool) {
	at, err := time.Parse(time.RFC3339Nano, text)
	if err == nil {
		return at, true
	}
	const cycle = 400 // years, after which the calendar repeats
	digits, rest, _ := strings.Cut(text, "-")
	year, err := strconv.Atoi(digits)
	if err != nil || year <= 9999 {
		return time.Time{}, false
	}
	like := 5*cycle + year%cycle
	at, err = time.Parse(time.RFC3339Nano, strconv.Itoa(like)+"-"+rest)
	return at.AddDate(year-like, 0, 0), err == nil
}
