// Package driver gives pgxoutbox and sqloutbox the constructors of package
// outbox. Those take internal types, so they must stay out of its API.
package driver

import (
	"context"

	"github.com/lanebus/lanebus/internal/database"
)

// Constructors is generic only because this package cannot import outbox, whose
// types these are.
type Constructors[Options, Outbox, Tx any] struct {
	Open   func(context.Context, database.DB, *Options) (*Outbox, error)
	Schema func(database.Dialect, *Options) (string, error)

	// Tx takes a nil Querier for a nil transaction.
	Tx func(*Outbox, database.Querier) *Tx
}

var registered any

// Register is called by package outbox as it is initialised.
func Register[Options, Outbox, Tx any](c Constructors[Options, Outbox, Tx]) { registered = c }

// Get returns what package outbox registered.
func Get[Options, Outbox, Tx any]() Constructors[Options, Outbox, Tx] {
	return registered.(Constructors[Options, Outbox, Tx])
}
