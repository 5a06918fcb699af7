// Package middleware holds wrappers for handlers and publishers: logging, a
// rate limit, a circuit breaker, validation and a filter.
//
// Put a [handler.Middleware] in the Middleware field of bus.Options to wrap
// every subscription, or of bus.SubscribeOptions to wrap one. The first in a
// list is outermost. Each runs once per attempt and per message, also around a
// batch handler.
package middleware

import "errors"

// errAborted stands for the result of a handler that did not return.
var errAborted = errors.New("the handler panicked or exited")
