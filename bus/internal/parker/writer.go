package parker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/internal/safetext"
)

const (
	// One append holds about this much, which bounds its memory and its locks.
	appendMessages = 8192
	appendBytes    = 8 << 20

	// gatherTime lets a trickle of messages share an append.
	gatherTime    = 5 * time.Millisecond
	gatherEnough  = 128
	pressureEvery = 5 * time.Millisecond

	// lookUpsAtLimit bounds the refused keys that one round asks the store about.
	// Backlogs come in random order, so each gets its turn.
	lookUpsAtLimit = 16

	// troubleTime is how long a failed append is reported if none follows it.
	troubleTime = 15 * time.Second
)

// writer is the one goroutine that changes which keys the lanes take for parked,
// so what it has read from the store is never older than what it has written.
type writer struct {
	*Parker
	picker
	owners  map[*lanes.Window]*ownership
	unclean bool // an owner that was replaced never said goodbye

	next                                     time.Time
	nextPoll, nextPick, nextAppend, failedAt time.Time
}

func newWriter(p *Parker) *writer { return &writer{Parker: p, owners: map[*lanes.Window]*ownership{}} }

func (w *writer) run(ctx, calls context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		w.next = time.Time{}
		w.disown(calls, false)
		w.admit(ctx)
		if !time.Now().Before(w.nextPoll) {
			w.poll(ctx)
		}
		w.wakeAt(w.nextPoll)
		w.pick()
		w.append(calls)
		timer.Reset(time.Until(w.next))
		select {
		case <-ctx.Done():
		case <-w.lanes.Attention():
		case <-timer.C:
		}
	}
	last, cancel := leaving(calls)
	defer cancel()
	w.disown(last, true)
}

func (w *writer) wakeAt(t time.Time) {
	if w.next.IsZero() || t.Before(w.next) {
		w.next = t
	}
}

func (w *writer) collectSoon() { w.wakeAt(w.nextAppend) }

// pick diverts the busy keys. It spends at most a twentieth of its time looking.
func (w *writer) pick() {
	if w.DrainOnly {
		return
	}
	began := time.Now()
	if began.Before(w.nextPick) {
		w.wakeAt(w.nextPick)
		return
	}
	pressure := w.lanes.Pressure()
	if !pressure.Crowded {
		w.doubtful = nil
		return
	}
	w.nextPick = time.Now().Add(max(pressureEvery, 20*time.Since(began)))
	w.wakeAt(w.nextPick)
	// A key that cannot be parked does better to run on than to wait for a refusal.
	if keys := w.busyKeys(&pressure, began); keys != nil && time.Since(w.failedAt) >= pollInterval {
		w.lanes.ParkBusy(keys)
	}
}

func (w *writer) append(ctx context.Context) {
	if time.Now().Before(w.nextAppend) {
		w.collectSoon()
		return
	}
	if !w.failedAt.IsZero() && time.Since(w.failedAt) > troubleTime {
		w.report(nil)
	}
	backlogs := w.lanes.Collect(w.room())
	if backlogs == nil {
		return
	}
	backlogs, appends, refusal := w.withinLimits(ctx, backlogs)
	var (
		results []parking.Appended
		err     error
	)
	asked := time.Now()
	if appends != nil {
		results, err = call(ctx, func(ctx context.Context) ([]parking.Appended, error) { return w.Lot.Append(ctx, appends, leaseTime) })
	}
	messages := 0
	for i := range backlogs {
		switch b := &backlogs[i]; {
		case errors.Is(err, parking.ErrUnknown):
			w.lanes.Settle(b, lanes.Uncertain)
		case err != nil:
			w.lanes.Settle(b, lanes.Refused)
		default:
			w.settle(b, &appends[i], results[i], asked)
			messages += len(b.Deliveries)
		}
	}
	w.report(errors.Join(err, refusal))
	switch {
	case messages == 0:
		w.nextAppend = time.Now().Add(pollInterval / 4)
	case messages < gatherEnough:
		w.nextAppend = time.Now().Add(gatherTime)
	}
	w.collectSoon()
}

func (w *writer) report(err error) {
	if err == nil && time.Since(w.failedAt) < 2*pollInterval {
		return // others may have passed a limit that some key still meets
	}
	if w.failedAt = (time.Time{}); err != nil {
		w.failedAt = time.Now()
	}
	w.update(func(s *Status) { s.CannotPark = err })
}

// room returns how much to collect. At a limit that is a whole append's worth, so
// that every key hears of its refusal.
func (w *writer) room() (messages, bytes int) {
	usage := w.Status().Usage
	if usage.Messages >= w.MaxMessages || usage.Bytes >= w.MaxBytes {
		return appendMessages, appendBytes
	}
	return int(min(w.MaxMessages-usage.Messages, appendMessages)), int(min(w.MaxBytes-usage.Bytes, appendBytes))
}

// withinLimits refuses the backlogs that do not fit, and returns the others with their appends.
func (w *writer) withinLimits(ctx context.Context, backlogs []lanes.Backlog) (fit []lanes.Backlog, appends []parking.Append, refusal error) {
	usage, lookUps := w.Status().Usage, lookUpsAtLimit
	for i := range backlogs {
		b := &backlogs[i]
		var limit error
		switch {
		case b.Park != nil && usage.Keys >= w.MaxKeys:
			limit = fmt.Errorf("%d keys are parked, the limit is %d", usage.Keys, w.MaxKeys)
		case usage.Messages >= w.MaxMessages:
			limit = fmt.Errorf("%d messages are parked, the limit is %d", usage.Messages, w.MaxMessages)
		case usage.Bytes >= w.MaxBytes:
			limit = fmt.Errorf("%d bytes are parked, the limit is %d", usage.Bytes, w.MaxBytes)
		}
		// A key that has drained needs no room, and no append will say that it has.
		if limit != nil && b.Park == nil && lookUps > 0 {
			lookUps--
			if parked, err := w.isParked(ctx, b.Key); err != nil {
				lookUps = 0
			} else if !parked {
				w.lanes.Settle(b, lanes.Live)
				continue
			}
		}
		if limit != nil {
			refusal = fmt.Errorf("key %q waits in partition %d: %w", safetext.Clip(b.Key), b.Window.Partition(), limit)
			w.lanes.Settle(b, lanes.Refused)
			continue
		}
		a := w.appendOf(b)
		add(&usage, &a)
		fit, appends = append(fit, *b), append(appends, a)
	}
	return fit, appends, refusal
}

func (w *writer) isParked(ctx context.Context, key string) (bool, error) {
	return call(ctx, func(ctx context.Context) (bool, error) {
		_, found, err := w.Lot.Find(ctx, key)
		return found, err
	})
}

func (w *writer) appendOf(b *lanes.Backlog) parking.Append {
	a := parking.Append{Key: b.Key, Owner: w.owners[b.Window].Owner, Park: b.Park, Entries: make([]parking.Entry, len(b.Deliveries))}
	if b.Park != nil && b.Park.Reason != parking.ReasonBusy {
		a.Park = rest(*b.Park, 0)
	}
	if b.Running != nil {
		// The lease may begin, and run out, with no answer from the store.
		a.Lease = b.Token
		b.Running.CancelAfter(leaseTime - leaseMargin)
	}
	now := time.Now()
	for i := range b.Deliveries {
		d, e := &b.Deliveries[i], &a.Entries[i]
		e.Position, e.Time, e.Payload = d.Position, d.Time, parking.Encode(w.Transport, d, a.Owner.Partition)
		if d.Time.IsZero() {
			e.Time = now
		}
		// Two equal messages are two messages, unless their place or their ID says otherwise.
		if d.FixedPosition {
			e.Digest, e.Redelivered = parking.DigestAt(&d.Message, a.Owner.Partition, d.Position), true
		} else {
			e.Digest, e.Redelivered = parking.DigestOf(&d.Message), d.Redelivered && d.ID != ""
		}
	}
	return a
}

// add keeps the usage up to date between polls.
func add(usage *parking.Usage, a *parking.Append) {
	if a.Park != nil {
		usage.Keys++
		switch a.Park.Reason {
		case parking.ReasonFailing:
			usage.Failing++
		case parking.ReasonFatal:
			usage.Fatal++
		}
	}
	if first := a.Entries[0].Time; usage.Oldest.IsZero() || first.Before(usage.Oldest) {
		usage.Oldest = first
	}
	usage.Messages += int64(len(a.Entries))
	for i := range a.Entries {
		usage.Bytes += int64(len(a.Entries[i].Payload))
	}
}

func (w *writer) settle(b *lanes.Backlog, a *parking.Append, result parking.Appended, asked time.Time) {
	switch result.Status {
	case parking.Gone:
		w.lanes.Settle(b, lanes.Live)
		return
	case parking.Displaced:
		// The new owner may have parked the key, so it must not run here.
		w.displace(b.Window)
		w.lanes.Settle(b, lanes.Uncertain)
		return
	}
	// The usage rises first, so that the messages never seem to be nowhere.
	w.update(func(s *Status) { add(&s.Usage, a) })
	w.lanes.Settle(b, lanes.Stored)
	if result.Leased {
		w.adopt(adoption{key: b.Key, token: a.Lease, asked: asked, handler: b.Running, entries: a.Entries[:min(len(a.Entries), max(w.BatchSize, 1))]})
	} else if b.Running != nil {
		b.Running.Cancel()
	}
	if a.Park != nil {
		w.logParked(b.Key, a.Park)
		signal(w.due)
	}
}

func (p *Parker) logParked(key string, r *parking.Rest) {
	switch key = safetext.Clip(key); r.Reason {
	case parking.ReasonBusy:
		p.Log.Info("bus: parked a busy key", "key", key)
	case parking.ReasonFailing:
		p.Log.Warn("bus: parked a failing key", "key", key, "attempts", r.Attempts, "error", r.Error)
	case parking.ReasonFatal:
		p.Log.Error("bus: parked a key whose message kills the process; it waits for an operator", "key", key)
	}
}
