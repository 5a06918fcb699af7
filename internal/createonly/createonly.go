// Package createonly marks a publish whose declarations were stored some time
// ago. They serve to create a missing topic, and may differ from one that exists.
//
// The mark travels in the context, so it passes any wrapper around a bus, and a
// direct publish of the same message is still checked.
package createonly

import "context"

type key struct{}

// With returns ctx with the mark.
func With(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// In reports whether ctx has the mark.
func In(ctx context.Context) bool { return ctx.Value(key{}) != nil }
