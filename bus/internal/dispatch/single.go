package dispatch

import (
	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/handler"
)

// Single returns the runner of a handler that takes one message.
func Single(d *Dispatcher, h handler.Raw) lanes.Runner { return &single{d, d.wrap(h)} }

type single struct {
	*Dispatcher
	chain handler.Raw
}

func (r *single) Run(job *lanes.Job) {
	it, m := job.Items[0], &job.Scratch
	next := r.open(it, m)
	if next.action == handle {
		next = r.after(it, r.call(job, m))
	}
	*m = handler.Message[[]byte]{}
	job.Results[0] = r.carryOut(it, next)
}

func (r *single) call(job *lanes.Job, m *handler.Message[[]byte]) outcome {
	ctx, cancel := r.withTimeout(job.Items[0].Context(), job)
	defer cancel()
	return r.run(r.describe(ctx, job.Items[0]), r.chain, m)
}

func (r *single) Exited(job *lanes.Job) {
	it := job.Items[0]
	job.Scratch = handler.Message[[]byte]{}
	job.Results[0] = r.carryOut(it, r.after(it, outcome{err: errGoexit}))
}
