package kafka

import (
	"sync"

	"github.com/lanebus/lanebus/transports"
)

// chunkDeliveries is small beside a fetch, so that handlers start on a response
// while the rest is decoded, and the next fetch starts before they run out.
const chunkDeliveries = 256

// chunk is a stretch of one partition.
type chunk struct {
	deliveries []transports.Delivery
	next       int64 // where the following chunk starts
	size       int

	// gap says that the offsets from gapFrom to next are gone. If next is not
	// above gapFrom, the partition has started over.
	gap     bool
	gapFrom int64

	pooled *chunkSpace
}

type chunkSpace [chunkDeliveries]transports.Delivery

var chunkSpaces = sync.Pool{New: func() any { return new(chunkSpace) }}

// newChunk has room for the expected deliveries. Only a full one is pooled,
// since a trickle of small ones would hold far more than their size says.
func newChunk(expected int) chunk {
	if expected < chunkDeliveries {
		return chunk{deliveries: make([]transports.Delivery, 0, max(expected, 1))}
	}
	space := chunkSpaces.Get().(*chunkSpace)
	return chunk{deliveries: space[:0], pooled: space}
}

// recycle is for a chunk whose deliveries have all been passed on and cleared.
func (c *chunk) recycle() {
	if c.pooled != nil {
		chunkSpaces.Put(c.pooled)
	}
}
