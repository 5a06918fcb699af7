package events

import (
	"cmp"
	"fmt"

	"github.com/lanebus/lanebus/handler"
)

// Upcaster reads the older versions of an event as a T. The zero value reads none.
type Upcaster[T any] struct {
	name    string
	version int // the newest that it reads
	read    func(meta *handler.Meta, body []byte) (T, error)
	fault   error
}

// Upcast reads what old can read, its own older versions included, and converts
// it. The compiler thus checks each link of a chain, and a body is decoded once,
// by the codec of the version that was sent. old needs no Name.
//
// An error from convert dead-letters the message, unless it comes from
// [handler.Ignore], [handler.Unavailable] or [handler.RetryAfter]. The handler's
// Meta keeps the version that was sent.
func Upcast[Old, New any](old Type[Old], convert func(Old) (New, error)) Upcaster[New] {
	u := Upcaster[New]{name: cmp.Or(old.Name, old.Older.name), version: old.version(), fault: old.checkChain()}
	if convert == nil {
		u.fault = fmt.Errorf("the function that upcasts version %d is nil", u.version)
	}
	u.read = func(meta *handler.Meta, body []byte) (none New, _ error) {
		before, err := old.read(meta, body)
		if err != nil {
			return none, err
		}
		after, err := convert(before)
		if err != nil {
			return none, fmt.Errorf("upcast from version %d: %w", old.version(), err)
		}
		return after, nil
	}
	return u
}
