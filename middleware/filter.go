package middleware

import (
	"context"

	"github.com/lanebus/lanebus/handler"
)

var errFiltered = handler.Ignore("filtered out")

// Filter passes on the messages that keep accepts. The others are acknowledged
// without being decoded, and counted as ignored. It panics if keep is nil.
func Filter(keep func(handler.Message[[]byte]) bool) handler.Middleware {
	if keep == nil {
		panic("middleware: Filter needs a function")
	}
	return func(next handler.Raw) handler.Raw {
		return func(ctx context.Context, m handler.Message[[]byte]) error {
			if !keep(m) {
				return errFiltered
			}
			return next(ctx, m)
		}
	}
}
