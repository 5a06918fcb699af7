// Package eventsource gives public events their CloudEvents source.
//
// The source is part of an event's identity. So whatever may send an event twice
// must settle its source, and store it, before the first send.
package eventsource

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lanebus/lanebus/transports"
)

// Header holds an event's source.
const Header = transports.EventPrefix + "source"

// MaxBytes bounds a Source option.
const MaxBytes = 1024

// Check refuses a Source option that could not be stored.
func Check(source string) error {
	switch {
	case len(source) > MaxBytes:
		return fmt.Errorf("field Source is %d bytes, the limit is %d", len(source), MaxBytes)
	case !utf8.ValidString(source) || strings.Contains(source, "\x00"):
		return fmt.Errorf("field Source is %q, want UTF-8 with no NUL", source)
	}
	return nil
}

// Decide returns the source for the events that have none of their own: the
// sender's option, or else that of the bus which it publishes to, where "" stands
// for each topic's default. It returns nil if there is no option and the
// publisher, which may be nil, is not known to be a bus.
func Decide(option string, publisher any) *string {
	if option != "" {
		return &option
	}
	if b, ok := publisher.(interface{ Source() string }); ok {
		return new(b.Source())
	}
	return nil
}

// Missing reports whether m is an event with no source.
func Missing(m transports.Message) bool {
	return m.Headers[transports.HeaderEventSpec] != "" && m.Headers[Header] == ""
}

// For returns source, or the topic's default if it is empty.
func For(topic, source string) string { return cmp.Or(source, "/"+topic) }

// Fill gives a source to the events that lack one, in a copy.
func Fill(msgs []transports.Message, source string) []transports.Message {
	copied := false
	for i := range msgs {
		if !Missing(msgs[i]) {
			continue
		}
		if !copied {
			msgs, copied = slices.Clone(msgs), true
		}
		msgs[i].Headers = maps.Clone(msgs[i].Headers)
		msgs[i].Headers[Header] = For(msgs[i].Topic, source)
	}
	return msgs
}
