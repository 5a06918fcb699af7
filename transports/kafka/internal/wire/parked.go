package wire

import (
	"bytes"
	"encoding/binary"

	"github.com/lanebus/lanebus/transports"
)

// A parked record's original is stored as originalPrefix, a byte of flags, the
// number of headers, and each one's name and value. A number is a uvarint. A name or
// a value begins with its length plus one, and 0 stands for null. A later release
// may add flags, and fields at the end, which this one ignores.
const originalPrefix = "kafka1:"

const (
	flagEmptyKey = 1 << iota
	flagNullValue
)

// MarshalOriginal returns the stored form of m.Original, or nil if that is not a record's.
func MarshalOriginal(m *transports.Message) []byte {
	o, ok := m.Original.(*original)
	if !ok {
		return nil
	}
	var flags byte
	if o.emptyKey {
		flags |= flagEmptyKey
	}
	if o.nullValue {
		flags |= flagNullValue
	}
	data := binary.AppendUvarint(append([]byte(originalPrefix), flags), uint64(len(o.headers)))
	add := func(text string) { data = append(binary.AppendUvarint(data, uint64(len(text))+1), text...) }
	for _, h := range o.headers {
		if add(h.name); h.null {
			data = append(data, 0)
		} else {
			add(h.value)
		}
	}
	return data
}

// UnmarshalOriginal returns nil for bytes that are foreign or damaged.
func UnmarshalOriginal(data []byte) transports.Original {
	data, sound := bytes.CutPrefix(data, []byte(originalPrefix))
	if !sound || len(data) == 0 {
		return nil
	}
	o := &original{emptyKey: data[0]&flagEmptyKey != 0, nullValue: data[0]&flagNullValue != 0}
	data = data[1:]
	number := func() uint64 {
		value, n := binary.Uvarint(data)
		sound, data = sound && n > 0, data[max(n, 0):]
		return value
	}
	text := func() (value string, null bool) {
		size := number()
		if sound = sound && size <= uint64(len(data))+1; !sound || size == 0 {
			return "", true
		}
		value, data = string(data[:size-1]), data[size-1:]
		return value, false
	}
	for left := number(); left > 0 && sound; left-- {
		name, _ := text()
		value, null := text()
		o.headers = append(o.headers, originalHeader{name, value, null})
	}
	if !sound {
		return nil
	}
	return o
}
