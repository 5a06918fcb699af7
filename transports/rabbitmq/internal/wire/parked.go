package wire

import (
	"bytes"
	"encoding/binary"
	"maps"
	"reflect"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

// A parked message's original is stored as originalPrefix and one table of its properties,
// by AMQP's names. A field is AMQP's type letter and a big-endian value; text, arrays and tables
// begin with a 32-bit count, and names are fields too. A later release may add keys.
const originalPrefix = "rabbitmq1:"

// maxStoredDepth is beyond the deepest table that the client reads.
const maxStoredDepth = 64

// fixedFields are the fields of a fixed size, by type letter.
var fixedFields = map[byte]reflect.Type{
	't': reflect.TypeFor[bool](), 'b': reflect.TypeFor[int8](), 'B': reflect.TypeFor[uint8](), 's': reflect.TypeFor[int16](),
	'u': reflect.TypeFor[uint16](), 'I': reflect.TypeFor[int32](), 'i': reflect.TypeFor[uint32](), 'l': reflect.TypeFor[int64](),
	'f': reflect.TypeFor[float32](), 'd': reflect.TypeFor[float64](), 'D': reflect.TypeFor[amqp.Decimal](),
}

// MarshalOriginal returns nil unless m is still what its delivery was read as.
func MarshalOriginal(m *transports.Message) []byte {
	o, ok := m.Original.(*original)
	if !ok || !o.readsAs(m) {
		return nil
	}
	stored := amqp.Table{"headers": o.sent.Headers, "priority": o.sent.Priority}
	for i, value := range shortProperties(&o.sent) {
		if *value != "" {
			stored[propertyNames[i]] = *value
		}
	}
	if !o.sent.Timestamp.IsZero() {
		stored["timestamp"] = o.sent.Timestamp
	}
	if o.unmarshaled != 0 {
		stored["body"] = o.sent.Body
	}
	return appendField([]byte(originalPrefix), stored)
}

// UnmarshalOriginal returns nil for bytes that are foreign or damaged.
func UnmarshalOriginal(m *transports.Message, data []byte) transports.Original {
	var r fieldReader
	r.rest, r.sound = bytes.CutPrefix(data, []byte(originalPrefix))
	stored, ok := r.field(0).(amqp.Table)
	if !ok || !r.sound {
		return nil
	}
	o := &original{read: *m}
	o.read.Body, o.read.Original = nil, nil
	for i, value := range shortProperties(&o.sent) {
		*value, _ = stored[propertyNames[i]].(string)
	}
	o.sent.Headers, _ = stored["headers"].(amqp.Table)
	o.sent.Priority, _ = stored["priority"].(uint8)
	o.sent.Timestamp, _ = stored["timestamp"].(time.Time)
	if o.sent.Body, ok = stored["body"].([]byte); ok {
		o.unmarshaled = bodyHash(m.Body)
	}
	return o
}

func appendField(data []byte, field any) []byte {
	counted := func(letter byte, n int) []byte { return binary.BigEndian.AppendUint32(append(data, letter), uint32(n)) }
	switch v := field.(type) {
	case string:
		return append(counted('S', len(v)), v...)
	case []byte:
		return append(counted('x', len(v)), v...)
	case time.Time:
		return binary.BigEndian.AppendUint64(append(data, 'T'), uint64(v.Unix()))
	case []any:
		data = counted('A', len(v))
		for _, value := range v {
			data = appendField(data, value)
		}
		return data
	case amqp.Table:
		data = counted('F', len(v))
		for _, name := range slices.Sorted(maps.Keys(v)) {
			data = appendField(appendField(data, name), v[name])
		}
		return data
	}
	for letter, fixed := range fixedFields {
		if fixed == reflect.TypeOf(field) {
			data, _ = binary.Append(append(data, letter), binary.BigEndian, field) // its size is fixed
			return data
		}
	}
	return append(data, 'V')
}

// fieldReader undoes appendField. What it returns means nothing once it is not sound.
type fieldReader struct {
	rest  []byte
	sound bool
}

func readFixed[T any](r *fieldReader) (value T) {
	r.into(&value)
	return value
}

func (r *fieldReader) into(pointer any) {
	n, err := binary.Decode(r.rest, binary.BigEndian, pointer)
	r.rest, r.sound = r.rest[n:], r.sound && err == nil
}

// count is never more than the bytes that are left.
func (r *fieldReader) count() int {
	n := readFixed[uint32](r)
	if r.sound = r.sound && int64(n) <= int64(len(r.rest)); !r.sound {
		return 0
	}
	return int(n)
}

func (r *fieldReader) text() (text []byte) {
	n := r.count()
	text, r.rest = r.rest[:n], r.rest[n:]
	return text
}

func (r *fieldReader) field(depth int) any {
	r.sound = r.sound && depth < maxStoredDepth
	switch letter := readFixed[byte](r); {
	case !r.sound, letter == 'V':
	case letter == 'S':
		return string(r.text())
	case letter == 'x':
		return bytes.Clone(r.text())
	case letter == 'T':
		return time.Unix(readFixed[int64](r), 0)
	case letter == 'A':
		array := []any{}
		for n := r.count(); n > 0 && r.sound; n-- {
			array = append(array, r.field(depth+1))
		}
		return array
	case letter == 'F':
		table := amqp.Table{}
		for n := r.count(); n > 0 && r.sound; n-- {
			name, _ := r.field(depth + 1).(string)
			table[name] = r.field(depth + 1)
		}
		return table
	case fixedFields[letter] != nil:
		value := reflect.New(fixedFields[letter])
		r.into(value.Interface())
		return value.Elem().Interface()
	default:
		r.sound = false
	}
	return nil
}
