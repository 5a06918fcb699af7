package parker

import (
	"context"
	"sync"
	"time"

	"github.com/lanebus/lanebus/internal/parking"
)

// journalTimeout is the longest that a handler waits for the journal. With the
// store down, messages run unwatched.
const journalTimeout = 2 * time.Second

// journal writes the beginnings and ends of attempts, many in one call.
type journal struct {
	lot  parking.Lot
	wake chan struct{}

	mu      sync.Mutex
	pending map[parking.Digest]*parking.Suspect // nil for an end
	written chan struct{}                       // closed when pending has been
	down    bool
}

func newJournal(lot parking.Lot) *journal {
	return &journal{lot: lot, wake: make(chan struct{}, 1), pending: map[parking.Digest]*parking.Suspect{}, written: make(chan struct{})}
}

func (j *journal) begin(ctx context.Context, suspects ...parking.Suspect) {
	j.mu.Lock()
	for i := range suspects {
		j.pending[suspects[i].Digest] = &suspects[i]
	}
	j.mu.Unlock()
	j.flush(ctx)
}

func (j *journal) end(suspects ...parking.Suspect) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, s := range suspects {
		j.pending[s.Digest] = nil
	}
	signal(j.wake)
}

// flush waits until all that came before it is written.
func (j *journal) flush(ctx context.Context) {
	j.mu.Lock()
	written, down := j.written, j.down
	j.mu.Unlock()
	if signal(j.wake); down {
		return
	}
	timeout := time.NewTimer(2 * journalTimeout)
	defer timeout.Stop()
	select {
	case <-written:
	case <-timeout.C:
	case <-ctx.Done():
	}
}

func (j *journal) run(ctx context.Context) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-j.wake:
		}
		// The last round is for the ends of a clean stop.
		if j.write(context.WithoutCancel(ctx)) != nil {
			pause(ctx, timer, pollInterval)
			signal(j.wake)
		}
	}
}

func (j *journal) write(ctx context.Context) (err error) {
	j.mu.Lock()
	pending, written := j.pending, j.written
	j.pending, j.written = map[parking.Digest]*parking.Suspect{}, make(chan struct{})
	j.mu.Unlock()
	defer close(written)
	var (
		begin []parking.Suspect
		end   []parking.Digest
	)
	for digest, s := range pending {
		if s == nil {
			end = append(end, digest)
		} else {
			begin = append(begin, *s)
		}
	}
	if len(pending) > 0 {
		ctx, cancel := context.WithTimeout(ctx, journalTimeout)
		defer cancel()
		err = j.lot.Journal(ctx, begin, end)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.down = err != nil; j.down {
		// An end that is lost would leave a strike against a sound message.
		for _, digest := range end[:min(len(end), maxUnwrittenEnds)] {
			if _, newer := j.pending[digest]; !newer {
				j.pending[digest] = nil
			}
		}
	}
	return err
}

const maxUnwrittenEnds = 1 << 16
