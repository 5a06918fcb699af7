package lanes

import (
	"context"
	"maps"
	"time"
)

// Running is a live handler whose messages are copied to the store. Another member
// may run those copies once the key's lease ends, so the handler must end first.
// The scheduler's mutex guards it.
type Running struct {
	window   *Window
	job      *Job // nil once the handler has returned
	finished chan int
	timer    *time.Timer
}

// Finished receives how many messages the handler finished, when it returns.
func (r *Running) Finished() <-chan int { return r.finished }

// Cancel ends the handler's context, unless it has returned.
func (r *Running) Cancel() {
	r.window.s.mu.Lock()
	defer r.window.s.mu.Unlock()
	r.cancel()
}

// CancelAfter is Cancel, unless the key goes on live or [Drain.Adopt] comes
// first. A second call does not put it off.
func (r *Running) CancelAfter(d time.Duration) {
	r.window.s.mu.Lock()
	defer r.window.s.mu.Unlock()
	if r.job != nil && r.timer == nil {
		r.timer = time.AfterFunc(d, r.Cancel)
	}
}

func (r *Running) cancel() {
	if r.job == nil {
		return
	}
	if c, ok := r.job.contexts[r.window]; ok {
		c.cancel(ErrLeaseLost)
		delete(r.job.contexts, r.window)
	}
}

func (r *Running) stopTimer() {
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
}

func (r *Running) end(finished int) {
	r.stopTimer()
	r.job = nil
	r.finished <- finished
}

type jobContext struct {
	ctx    context.Context //nolint:containedctx // ends with its window at the latest
	cancel context.CancelCauseFunc
}

// contextFor returns a context that only this listener uses. It is kept from job
// to job, so a message costs no allocation.
func (j *Job) contextFor(w *Window) context.Context {
	c, ok := j.contexts[w]
	if !ok {
		if j.contexts == nil {
			j.contexts = map[*Window]jobContext{}
		}
		maps.DeleteFunc(j.contexts, func(w *Window, _ jobContext) bool { return w.state == windowClosed })
		c.ctx, c.cancel = context.WithCancelCause(w.ctx)
		j.contexts[w] = c
	}
	return c.ctx
}
