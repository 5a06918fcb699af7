package admin

import (
	"context"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports"
)

// ErrResizing refuses to resize or remove a subscription while a resize of it is running,
// and to redrive its dead letters until the new queues are ready.
var ErrResizing = transports.ErrResizing

type (
	// Size is a subscription's partitions and prefetch. In a request, 0 keeps the present value.
	Size = transports.Size

	// Resizing is a resize that has begun and not ended.
	Resizing = transports.Resizing

	// ResizeProgress is where a running resize stands.
	ResizeProgress = transports.ResizeProgress
)

// Resize is a planned change of a subscription's size.
type Resize struct {
	From, To Size

	// Unfinished is an earlier resize, which Apply finishes first. It is nil if there is none.
	Unfinished *Resizing

	// OldQueues counts those that earlier resizes kept in case a message came late, and
	// Late the messages that did. If there are any, Apply delivers the messages and
	// deletes the queues.
	OldQueues int
	Late      int64

	resizer transports.Resizer
	sub     Subscription
}

// PlanResize works out a resize, and changes nothing. With a zero size, it only
// finishes one that was interrupted, or else deletes [Resize.OldQueues].
// On Kafka it wraps [errors.ErrUnsupported].
func PlanResize(ctx context.Context, b *bus.Bus, sub Subscription, to Size) (*Resize, error) {
	r := &Resize{}
	var plan transports.ResizePlan
	var err error
	if r.sub, _, err = resolve(b, sub); err == nil {
		r.resizer, err = ability[transports.Resizer](b, "this transport cannot change a subscription's partitions")
	}
	if err == nil {
		plan, err = r.resizer.PlanResize(ctx, r.sub.wire(), to)
	}
	if err != nil {
		return nil, sub.failed("resize", err)
	}
	r.From, r.To, r.Unfinished = plan.From, plan.To, plan.Unfinished
	r.OldQueues, r.Late = plan.OldQueues, plan.Late
	return r, nil
}

// Apply resizes while publishers and members run. It returns once the members have
// finished the present backlog, so give ctx time for that. If it fails or is killed,
// new messages may wait until a resize is applied again, and [Lag.Resizing] and the
// members' health say so. It fails with [ErrActive] while a member that cannot follow
// a resize is attached. report may be nil.
func (r *Resize) Apply(ctx context.Context, report func(ResizeProgress)) error {
	if report == nil {
		report = func(ResizeProgress) {}
	}
	to := r.To
	if r.OldQueues > 0 {
		to = Size{}
	}
	if err := r.resizer.Resize(ctx, r.sub.wire(), to, report); err != nil {
		return r.sub.failed("resize", err)
	}
	return nil
}
