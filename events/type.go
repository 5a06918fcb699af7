// Package events declares public event types: their wire names, their schema
// versions, and how several of them share one topic.
//
// A [Type] is one event type, and [Upcast] lets it read its older versions.
// [Union] puts several types on one topic, so that they share each key's order,
// and [Subscribe] gives each a typed handler under one subscription. Package bus
// writes and reads the CloudEvents envelope around them.
package events

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

// Type declares one version of one event type. It is a plain value, and is the
// [bus.Codec] of a topic that carries this type alone.
type Type[T any] struct {
	// Name is the wire type, such as "sales.order.OrderPlaced". It is permanent,
	// so never derive it from a Go type's name.
	Name string

	// Version is the schema version of T, and the one that is published. Raise
	// it for a change that old readers would misread. 0 means 1.
	Version int

	// Codec reads and writes this version's body. Nil means JSON.
	Codec bus.Codec[T]

	// Older reads the versions before this one; see [Upcast]. If it is unset,
	// they are dead-lettered.
	Older Upcaster[T]
}

// Encode implements [bus.Codec].
func (t Type[T]) Encode(meta *handler.Meta, value T) ([]byte, error) {
	if err := t.check(); err != nil {
		return nil, fmt.Errorf("events: %w", err)
	}
	meta.Type, meta.SchemaVersion = t.Name, t.version()
	return t.codec().Encode(meta, value)
}

// Decode implements [bus.Codec]. It reads a message with no type as this type,
// and one with no version as version 1. It refuses any other type, and any
// version that neither t nor its upcasters declare.
func (t Type[T]) Decode(meta handler.Meta, body []byte) (value T, err error) {
	switch err = t.check(); {
	case err != nil:
	case meta.Type != "" && meta.Type != t.Name:
		err = fmt.Errorf("the event type is %.256q, want %q", meta.Type, t.Name)
	case meta.SchemaVersion < 0:
		err = fmt.Errorf("the schema version of %q is not a whole number from 1", t.Name)
	case meta.SchemaVersion > t.version():
		err = fmt.Errorf("%q has schema version %d, and this consumer knows up to %d: upgrade it, then redrive",
			t.Name, meta.SchemaVersion, t.version())
	default:
		if value, err = t.read(&meta, body); err != nil {
			err = fmt.Errorf("%q version %d: %w", t.Name, max(meta.SchemaVersion, 1), err)
		}
	}
	if err != nil {
		var none T
		return none, fmt.Errorf("events: %w", err)
	}
	return value, nil
}

var errNoUpcaster = errors.New("no upcaster reads this version")

func (t Type[T]) read(meta *handler.Meta, body []byte) (none T, _ error) {
	switch sent := max(meta.SchemaVersion, 1); {
	case sent == t.version():
		return t.codec().Decode(*meta, body)
	case sent <= t.Older.version:
		return t.Older.read(meta, body)
	}
	return none, errNoUpcaster
}

func (t Type[T]) version() int { return cmp.Or(t.Version, 1) }

func (t Type[T]) codec() bus.Codec[T] {
	if t.Codec == nil {
		return bus.JSON[T]{}
	}
	return t.Codec
}

func (t Type[T]) check() error {
	if t.Name == "" {
		return errors.New("a type's Name is empty")
	}
	if err := t.checkChain(); err != nil {
		return fmt.Errorf("type %q: %w", t.Name, err)
	}
	return nil
}

// checkChain leaves the name alone, because an older version may omit it.
func (t Type[T]) checkChain() error {
	switch {
	case t.Version < 0:
		return fmt.Errorf("field Version is %d, want 0 or more", t.Version)
	case t.Older.fault != nil:
		return t.Older.fault
	case t.Older.version >= t.version():
		return fmt.Errorf("version %d upcasts from version %d, want a lower one", t.version(), t.Older.version)
	case t.Name != "" && t.Older.name != "" && t.Older.name != t.Name:
		return fmt.Errorf("version %d is named %q, want the same name or none", t.Older.version, t.Older.name)
	}
	return nil
}
