package consume

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/lanebus/lanebus/transports"
)

// bufferBytes is how much of the bodies that its windows have no room for a member keeps in memory.
const bufferBytes = 64 << 20

// bufferBudget is shared by the buffers of one member.
//
// The broker limits deliveries by count alone, so the excess goes to disk. To stop reading
// the socket instead would let one retrying key halt every queue, and the heartbeats too.
type bufferBudget struct {
	limit            int64
	queues, prefetch int
	pause            func() (resume func()) // stops deliveries, which a slow disk would let pile up
	log              *slog.Logger

	used atomic.Int64

	writing        sync.Mutex
	noted, alarmed bool
}

// store moves a body to disk. If that fails the body stays in memory, and nothing is lost.
func (b *bufferBudget) store(to *spool, body []byte) bool {
	b.writing.Lock()
	defer b.writing.Unlock()
	defer b.pause()()
	err := to.push(body)
	fits := max(b.limit/int64(b.queues*len(body)), 1)
	switch {
	case err != nil && !b.alarmed:
		b.alarmed = true
		b.log.Warn("rabbitmq: prefetched messages exceed their memory, and cannot be kept on disk: set TMPDIR, or use a smaller prefetch",
			"error", err, "may_hold_mib", int64(b.queues*b.prefetch)*int64(len(body))>>20, "prefetch", b.prefetch, "prefetch_that_fits", fits)
	case err == nil && !b.noted:
		b.noted = true
		b.log.Warn("rabbitmq: prefetched messages exceed their memory, so some wait in temporary files",
			"prefetch", b.prefetch, "prefetch_that_fits", fits)
	}
	return err == nil
}

// buffer holds one queue's deliveries, in order, until its window takes them.
type buffer struct {
	budget     *bufferBudget
	deliveries []transports.Delivery
	spooled    []int64 // the positions of those whose bodies are in the spool, rising
	spool      spool
}

func (b *buffer) add(d transports.Delivery) {
	size := int64(len(d.Body))
	if b.budget.used.Add(size) > b.budget.limit && size > 0 && len(b.deliveries) > 0 && b.budget.store(&b.spool, d.Body) {
		b.budget.used.Add(-size)
		d.Body, b.spooled = nil, append(b.spooled, d.Position)
	}
	b.deliveries = append(b.deliveries, d)
}

func (b *buffer) overflowed() bool { return len(b.spooled) > 0 }

// offer gives the window all that it takes. Only the first in line is read back from disk.
func (b *buffer) offer(window transports.Window) error {
	for len(b.deliveries) > 0 {
		if first := &b.deliveries[0]; b.overflowed() && b.spooled[0] == first.Position {
			body, err := b.spool.pop()
			if err != nil {
				return fmt.Errorf("read a prefetched message back from its temporary file: %w", err)
			}
			first.Body, b.spooled = body, b.spooled[1:]
			b.budget.used.Add(int64(len(body)))
		}
		ready := len(b.deliveries)
		if b.overflowed() {
			ready = int(b.spooled[0] - b.deliveries[0].Position) // delivery tags have no gaps
		}
		taken := window.Offer(b.deliveries[:ready])
		if b.remove(taken); taken < ready {
			break
		}
	}
	return nil
}

func (b *buffer) remove(n int) {
	size := 0
	for i := range n {
		size += len(b.deliveries[i].Body)
	}
	b.budget.used.Add(-int64(size))
	// Moving the rest up would cost as much as the prefetch, for each few that the window takes.
	if clear(b.deliveries[:n]); n == len(b.deliveries) {
		b.deliveries = b.deliveries[:0]
	} else {
		b.deliveries = b.deliveries[n:]
	}
}

func (b *buffer) discard() {
	b.remove(len(b.deliveries))
	b.spooled = nil
	b.spool.close()
}
