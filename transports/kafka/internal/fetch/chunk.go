package fetch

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

// Chunk is a stretch of one partition, or the news of a gap before next.
type Chunk struct {
	Deliveries []transports.Delivery
	Next       int64 // where the following chunk starts
	Epoch      int32 // of the position that its stream had read to
	Gap        *Gap

	pooled *chunkSpace
}

// Gap says that the offsets between from and to are gone. Either the log now starts
// at to, or it was cut short there, and holds other records from there on.
type Gap struct{ From, To int64 }

// IsCut reports whether the log was cut short.
func (g Gap) IsCut() bool { return g.To <= g.From }

type chunkSpace [chunkDeliveries]transports.Delivery

var chunkSpaces = sync.Pool{New: func() any { return new(chunkSpace) }}

func (c *Chunk) add(d transports.Delivery) {
	if c.pooled == nil {
		c.pooled = chunkSpaces.Get().(*chunkSpace)
		c.Deliveries = c.pooled[:0]
	}
	c.Deliveries = append(c.Deliveries, d)
}

// Recycle is for a chunk whose deliveries have all been passed on and cleared.
func (c *Chunk) Recycle() {
	if c.pooled != nil {
		chunkSpaces.Put(c.pooled)
	}
	*c = Chunk{}
}
