package publish

import (
	"sync"

	"github.com/lanebus/lanebus/transports"
)

// pendingResult gathers the fates of one call's messages.
type pendingResult struct {
	done chan struct{} // closed when all are known

	mu      sync.Mutex
	results []transports.Result // nil once the caller has left
	open    int
}

func newPendingResult(n int) *pendingResult {
	r := &pendingResult{done: make(chan struct{}), results: make([]transports.Result, n), open: n}
	for i := range r.results {
		r.results[i].Fate = transports.Unknown
	}
	return r
}

func (r *pendingResult) record(i int, fate transports.Fate, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.results == nil {
		return
	}
	r.results[i] = transports.Result{Fate: fate, Err: err}
	if r.open--; r.open == 0 {
		close(r.done)
	}
}

// close returns the results. Those not yet recorded are unknown, for this cause.
func (r *pendingResult) close(cause error) []transports.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	results := r.results
	r.results = nil
	for i := 0; r.open > 0 && i < len(results); i++ {
		if results[i].Fate == transports.Unknown && results[i].Err == nil {
			results[i].Err = cause
		}
	}
	return results
}
