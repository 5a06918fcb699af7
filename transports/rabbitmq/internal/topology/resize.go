package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// resizer is one run of a resize. It makes a new generation of queues, switches each routing
// key to them (resize_routing.go), and lets members start on them once the old ones are
// empty (resize_drain.go). Every step can be done twice.
type resizer struct {
	*Declarer
	*resizeLock
	sub    transports.Subscription
	names  Names
	report func(transports.ResizeProgress)

	from, to Layout
	dropped  int // messages that a deleted queue said it had
}

// step is a part of a resize, and what the operator is told of it.
type step struct {
	name string
	do   func(context.Context) error
}

// PlanResize checks all that can be checked without the lock.
func (d *Declarer) PlanResize(ctx context.Context, sub transports.Subscription, to transports.Size) (transports.ResizePlan, error) {
	if err := d.checkResize(sub, to); err != nil {
		return transports.ResizePlan{}, conn.AboutSubscription(sub, err)
	}
	plan, err := conn.Ask(ctx, d.control, func(s *conn.Session) (plan transports.ResizePlan, err error) {
		l, err := d.readLayout(s, NamesOf(sub))
		if err != nil {
			return plan, err
		}
		plan.From, plan.To = l.size(), to.Or(l.next).Or(l.size())
		if plan.Unfinished, err = d.findResizing(s, NamesOf(sub), l); err == nil && !l.Leaving() && plan.To != plan.From {
			err = checkDrainable(ctx, s, l.Queues(sub))
		}
		if err == nil && !l.Leaving() && to == (transports.Size{}) {
			var left retired
			left, err = findRetired(s, NamesOf(sub), l)
			plan.OldQueues, plan.Late = len(slices.Concat(left.queues...)), left.messages
		}
		return plan, nameRights(sub, err)
	})
	return plan, conn.AboutSubscription(sub, err)
}

// Resize finishes an earlier resize, and then makes this one. send publishes to the members' exchange.
func (d *Declarer) Resize(ctx context.Context, sub transports.Subscription, to transports.Size,
	send func(context.Context, []byte) error, report func(transports.ResizeProgress),
) error {
	if err := d.checkResize(sub, to); err != nil {
		return conn.AboutSubscription(sub, err)
	}
	connection, err := d.control.Dialer.Dial(ctx, "resize "+sub.Name+"."+sub.Topic)
	if err != nil {
		return conn.Wrap(err)
	}
	r := &resizer{Declarer: d, resizeLock: newResizeLock(connection, NamesOf(sub), send), sub: sub, names: NamesOf(sub), report: report}
	defer r.release()
	if err = r.resize(ctx, to); err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	if err = conn.Classify(nameRights(sub, connection.Explain(err))); err != nil && r.from.Leaving() {
		err = fmt.Errorf("%w; the resize is unfinished, and members may be held up until it is run again", err)
	}
	if r.dropped > 0 {
		err = errors.Join(err, fmt.Errorf("%d messages reached a queue as it was deleted, and are lost: publish again what was sent during the resize", r.dropped))
	}
	return conn.AboutSubscription(sub, err)
}

func (d *Declarer) checkResize(sub transports.Subscription, to transports.Size) error {
	switch {
	case sub.Queue != "":
		return fmt.Errorf("it consumes queue %q, which is not Lanebus's to replace: %w", sub.Queue, errors.ErrUnsupported)
	case to.Partitions < 0 || to.Prefetch < 0 || to.Prefetch > MaxPrefetch:
		return fmt.Errorf("%w: %d partitions with a prefetch of %d, want 1 to %d and 1 to %d", transports.ErrInvalid, to.Partitions, to.Prefetch, Buckets, MaxPrefetch)
	case to.Partitions > Buckets:
		return fmt.Errorf("%d partitions, and the limit on RabbitMQ is %d: %w", to.Partitions, Buckets, errors.ErrUnsupported)
	case d.Opts.NoDeclare:
		return fmt.Errorf("a resize creates queues, and declare=false creates nothing: use a URL without it: %w", errors.ErrUnsupported)
	}
	return sub.CheckNames()
}

// nameRights puts all that a resize needs beside the one right that the broker named.
func nameRights(sub transports.Subscription, err error) error {
	if sent := conn.Reply(err); sent.Code == amqp.AccessRefused {
		return fmt.Errorf("%s (a resize needs the rights to configure, write and read %q, to write %q and to read %q)",
			sent.Reason, string(NamesOf(sub))+".*", "lanebus:v1:.*", SubscribedMarker(sub.Topic))
	}
	return err
}

// readLayout trusts no guess, and creates nothing.
func (d *Declarer) readLayout(s *conn.Session, n Names) (Layout, error) {
	l, resized, err := readResized(s, n)
	if resized || err != nil {
		return l, err
	}
	if l.partitions, err = findPartitions(s, n, transports.DefaultPartitions); err != nil {
		return l, err
	} else if !l.Ordered() {
		return l, fmt.Errorf("it is Unordered, so it has one queue that all members share, and each sets its own prefetch: %w", errors.ErrUnsupported)
	}
	if l, err = pinLayout(s, n, Layout{partitions: l.partitions, Prefetch: cmp.Or(d.Opts.Prefetch, defaultPrefetch)}); err == nil {
		err = s.FindExchange(n.Members()) // the last of a declaration, which must not be under way
	}
	return l, err
}

// findResizing returns nil unless l is leaving.
func (d *Declarer) findResizing(s *conn.Session, n Names, l Layout) (resizing *transports.Resizing, err error) {
	if l.Leaving() {
		var running bool
		running, err = d.resizeRunning(s, n)
		resizing = &transports.Resizing{To: l.next, Interrupted: !running}
	}
	return resizing, err
}

// checkDrainable refuses a resize that would wait for ever. It gives members time to come over from the last one.
func checkDrainable(ctx context.Context, s *conn.Session, queues []string) error {
	for began := time.Now(); ; {
		c, err := countQueues(s, queues)
		switch {
		case err != nil || c.messages == 0 || c.consumers > 0:
			return err
		case time.Since(began) > joinTimeout:
			return fmt.Errorf("messages are waiting (%d) and no member is consuming: "+
				"a resize ends when members have finished the old queues, so start or resume them first", c.messages)
		}
		if err := sleep(ctx, drainPace); err != nil {
			return err
		}
	}
}

func (r *resizer) resize(ctx context.Context, want transports.Size) error {
	read := func() (err error) { r.from, err = r.readLayout(&r.session, r.names); return err }
	if err := r.request(ctx, read); err != nil { // so that a mistyped name creates nothing
		return err
	}
	r.from = Layout{}
	if err := r.acquire(ctx, SubscribedMarker(r.sub.Topic)); err != nil {
		return err
	}
	if err := r.request(ctx, read); err != nil {
		return err
	}
	if r.from.Leaving() {
		if err := r.finish(ctx); err != nil {
			return err
		}
	} else if want == (transports.Size{}) {
		return r.sweep(ctx)
	}
	if want = want.Or(r.from.size()); want == r.from.size() {
		return nil
	}
	err := r.run(ctx,
		step{"checking the nodes", r.checkNodes},
		step{"checking the members", r.checkMembers},
		step{"recording the new size", func(ctx context.Context) error { return r.record(ctx, want) }},
		step{"beginning", func(ctx context.Context) error {
			r.from.next = want
			return r.declare(ctx, markerSet(r.names.resize(r.from.generation+1)))
		}},
	)
	if err != nil {
		return err
	}
	return r.finish(ctx)
}

func (r *resizer) run(ctx context.Context, steps ...step) error {
	for _, s := range steps {
		r.report(transports.ResizeProgress{Step: s.name})
		if err := s.do(ctx); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}

// record writes what members will read once the resize is committed. It first clears
// what a run that was killed here may have written of another size.
func (r *resizer) record(ctx context.Context, size transports.Size) error {
	g := r.from.generation + 1
	names := append(sizeRecord(r.names, g, size), r.names.todo(g, stageDetour), r.names.todo(g, stageSwitch), r.names.todo(g, stageFinish))
	stale := possibleSizeRecord(r.names, g)
	if g == 1 {
		names, stale = append(names, sizeRecord(r.names, 0, r.from.size())...), append(stale, possibleSizeRecord(r.names, 0)...)
	}
	if err := r.deleteExchanges(ctx, stale...); err != nil {
		return err
	}
	return r.declare(ctx, markerSet(names...))
}

// finish carries a committed resize to its end.
func (r *resizer) finish(ctx context.Context) error {
	r.to = r.from.successor()
	for _, stage := range []struct {
		name  string
		steps []step
	}{
		{stageDetour, slices.Concat([]step{
			{"keeping the first release out", r.shutOut},
			{"clearing what an interrupted run left", r.discardNewQueues},
			{"telling the members", r.tellMembers},
			{"creating the new queues", r.createQueues},
		}, r.detourSteps())},
		{stageSwitch, r.switchSteps()},
		{stageFinish, []step{{stepDraining, r.drain}, {"cleaning up", r.cleanUp}}},
	} {
		todo := r.names.todo(r.to.generation, stage.name)
		var due bool
		err := r.request(ctx, func() (err error) { due, err = found(r.session.FindExchange(todo)); return err })
		if due {
			err = r.run(ctx, append(stage.steps, step{"recording the " + stage.name, func(ctx context.Context) error { return r.deleteExchanges(ctx, todo) }})...)
		}
		if err != nil {
			return err
		}
		r.ping(ctx, "")
	}
	r.from = r.to
	return nil
}

// deleteOldMarkers sends whoever looks for the old layout to the record of resizes.
func (r *resizer) deleteOldMarkers(ctx context.Context) error {
	names := r.from.markers(r.names)
	if r.from.generation == 0 {
		names = append(names, r.names.partitionsMarker(transports.DefaultPartitions), r.names.prefetchMarker(defaultPrefetch))
	}
	return r.deleteExchanges(ctx, names...)
}

func (r *resizer) tellMembers(ctx context.Context) error {
	if err := r.deleteOldMarkers(ctx); err != nil {
		return err
	}
	r.ping(ctx, "")
	return r.checkMembers(ctx) // one of the first release may have started since the last check
}

// createQueues makes all that a member would take for deleted, but for the keys' bindings.
func (r *resizer) createQueues(ctx context.Context) error {
	old, t := r.from.Queues(r.sub), set{Exchanges: []exchange{marker(r.names.witness())}, Queues: backlogQueues(r.sub, r.to)}
	for _, q := range t.Queues {
		t.Bindings = append(t.Bindings, binding{From: r.names.witness(), To: q.Name})
	}
	err := r.request(ctx, func() error {
		subscribed := SubscribedMarker(r.sub.Topic)
		there, err := found(r.session.FindExchange(subscribed))
		if bound, _ := r.inspector.bound(r.session.Conn, binding{From: subscribed, To: old[0]}); there && !slices.Contains(bound, false) {
			t.Bindings = append(t.Bindings, binding{From: subscribed, To: t.Queues[0].Name})
		}
		return err
	})
	if err == nil {
		err = r.restoreOldQueues(ctx)
	}
	if err == nil {
		err = r.declare(ctx, t.withDisconnectedTimeout(r.Opts.DisconnectedMillis))
	}
	if err == nil {
		err = r.declare(ctx, slotTopology(r.names, r.to.partitions).withDisconnectedTimeout(r.Opts.DisconnectedMillis))
	}
	if err == nil {
		err = sleep(ctx, savingPause)
	}
	return err
}

// discardNewQueues deletes those of an interrupted run, to which nothing is routed or redriven yet. A
// quorum queue whose broker died while making it can be declared and bound, but never gets a leader.
func (r *resizer) discardNewQueues(ctx context.Context) error {
	for slot := r.to.partitions; slot > r.from.partitions; slot-- {
		if _, err := r.deleteQueue(ctx, r.names.Slot(slot)); err != nil {
			return err
		}
	}
	for _, name := range r.to.Queues(r.sub) {
		var q amqp.Queue
		err := r.request(ctx, func() (err error) { q, err = r.session.FindQueue(name); return err })
		if err == nil && q.Messages+q.Consumers == 0 {
			var dropped int
			dropped, err = r.deleteQueue(ctx, name)
			r.dropped += dropped
		}
		if err != nil && !conn.IsDeleted(err) {
			return err
		}
	}
	return nil
}

// restoreOldQueues is needed because members consume all of them or none.
func (r *resizer) restoreOldQueues(ctx context.Context) error {
	return r.declare(ctx, set{Queues: backlogQueues(r.sub, r.from)})
}

func (r *resizer) cleanUp(ctx context.Context) error {
	for slot := r.from.partitions; slot > r.to.partitions; slot-- {
		if _, err := r.deleteQueue(ctx, r.names.Slot(slot)); err != nil {
			return err
		}
	}
	if err := r.deleteExchanges(ctx, r.names.detour(r.to.generation)...); err != nil {
		return err
	}
	if err := r.deleteOldMarkers(ctx); err != nil {
		return err
	}
	return r.declare(ctx, markerSet(r.to.markers(r.names)...))
}

func markerSet(names ...string) (t set) {
	for _, name := range names {
		t.Exchanges = append(t.Exchanges, marker(name))
	}
	return t
}
