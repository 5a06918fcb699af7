package kafka

import (
	"sync"

	"github.com/lanebus/lanebus/transports"
)

// A chunk is small beside a fetch, because it is all that a partition holds decoded
// outside its window.
const (
	chunkDeliveries = 256
	chunkBytes      = 256 << 10
)

// chunk is a stretch of one partition, or the news of a gap before next.
type chunk struct {
	deliveries []transports.Delivery
	next       int64 // where the following chunk starts
	epoch      int32 // of the position that its stream had read to
	gap        *gap

	pooled *chunkSpace
}

// gap says that the offsets between from and to are gone. Either the log now starts
// at to, or it was cut short there, and holds other records from there on.
type gap struct{ from, to int64 }

// isCut reports whether the log was cut short.
func (g gap) isCut() bool { return g.to <= g.from }

type chunkSpace [chunkDeliveries]transports.Delivery

var chunkSpaces = sync.Pool{New: func() any { return new(chunkSpace) }}

func (c *chunk) add(d transports.Delivery) {
	if c.pooled == nil {
		c.pooled = chunkSpaces.Get().(*chunkSpace)
		c.deliveries = c.pooled[:0]
	}
	c.deliveries = append(c.deliveries, d)
}

// recycle is for a chunk whose deliveries have all been passed on and cleared.
func (c *chunk) recycle() {
	if c.pooled != nil {
		chunkSpaces.Put(c.pooled)
	}
	*c = chunk{}
}
