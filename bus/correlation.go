package bus

import (
	"cmp"
	"context"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/attempt"
)

// cause is a handler's context. It remembers the message being handled, for
// whatever is published with it.
type cause struct {
	context.Context //nolint:containedctx // it is a context
	meta            handler.Meta
	attempt         attempt.State
	lineage         lineage
}

type causeKey struct{}

func withCause(ctx context.Context, meta *handler.Meta) *cause {
	c := &cause{Context: ctx, meta: *meta}
	c.lineage.begin(meta)
	return c
}

func (c *cause) Value(key any) any {
	switch key {
	case causeKey{}:
		return c
	case lineageKey{}:
		return &c.lineage
	case receivedKey{}:
		return received{&c.meta}
	case attempt.StateKey{}:
		return &c.attempt
	}
	return c.Context.Value(key)
}

// causeIn returns nil outside a handler.
func causeIn(ctx context.Context) *cause {
	c, _ := ctx.Value(causeKey{}).(*cause)
	return c
}

// passTo fills in what the publisher left empty. It leaves out a foreign ID so
// long that it could make every publish of the handler break the header limit.
func (c *cause) passTo(meta *handler.Meta) {
	if len(meta.Headers) > 0 {
		meta.CorrelationID = cmp.Or(meta.CorrelationID, meta.Headers[headerCorrelation], meta.Headers[headerWatermillCorrelation])
		meta.CausationID = cmp.Or(meta.CausationID, meta.Headers[headerCausation])
	}
	if c == nil {
		return
	}
	if correlation := cmp.Or(c.meta.CorrelationID, c.meta.ID); meta.CorrelationID == "" && len(correlation) <= maxAttributeBytes {
		meta.CorrelationID = correlation
	}
	if meta.CausationID == "" && len(c.meta.ID) <= maxAttributeBytes {
		meta.CausationID = c.meta.ID
	}
}
