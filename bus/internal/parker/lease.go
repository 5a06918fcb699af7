package parker

import (
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/internal/parking"
)

const (
	readAhead  = 512
	renewEvery = leaseTime / 5

	// leaseMargin is the time that a handler gets to obey its cancel before
	// another member can have the lease.
	leaseMargin = time.Second
)

// lease is one parked key while this member holds it.
type lease struct {
	key   string
	token int64
	state parking.State // as stored
	drain *lanes.Drain

	expiry        *time.Timer // cancels the handler
	since, synced time.Time

	// An adopted key reads nothing until its live handler has returned, and then
	// passes over the messages that the handler finished.
	ran      <-chan int
	running  []parking.Entry
	finished []parking.Entry

	offered              []offered // and not finished
	bytes                int       // of those
	read, done, recorded int64     // sequence numbers
	atEnd                bool      // the last read was short
	ended, dropped       bool
}

type offered struct {
	seq  int64
	size int
}

func (d *drainer) open(key string, token int64, state parking.State, asked time.Time) *lease {
	l := &lease{key: key, token: token, state: state, since: asked, synced: asked}
	l.drain = d.lanes.OpenDrain(d.handlers, key, d.readAhead(), d.changed)
	l.expiry = time.AfterFunc(time.Until(asked.Add(leaseTime-leaseMargin)), l.drain.Lose)
	d.leases = append(d.leases, l)
	return l
}

func (d *drainer) readAhead() int { return max(readAhead, 2*d.BatchSize) }

func (l *lease) drop() {
	l.expiry.Stop()
	l.drain.Lose()
	l.dropped = true
}

// eager reports that the key has nothing to run, which no signal will change.
func (l *lease) eager() bool { return len(l.offered) == 0 && !l.ended }

// step returns what the store should hear of the key, and whether it should now.
func (l *lease) step(d *drainer, now time.Time) (step parking.Step, due bool) {
	progress := l.drain.State()
	for _, o := range l.offered[:progress.Finished] {
		l.done, l.bytes, l.state = o.seq, l.bytes-o.size, parking.State{Reason: parking.ReasonBusy}
	}
	l.offered = l.offered[progress.Finished:]
	select {
	case n := <-l.ran:
		l.finished, l.running, l.ran = l.running[:n], nil, nil
	default:
	}
	step = parking.Step{Key: l.key, Token: l.token, Done: l.done}
	quiet := now.Sub(l.synced)
	l.ended = progress.Ended && l.ran == nil
	switch {
	case l.ran != nil:
		return step, quiet >= renewEvery
	case len(l.finished) > 0:
		step.Read = parking.Range{After: l.read, Count: len(l.finished), Bytes: d.BufferBytes}
		return step, true
	case l.ended:
		step.Release = l.release(progress.Failed)
		return step, true
	}

	room := parking.Range{After: l.read, Count: d.readAhead() - len(l.offered), Bytes: d.BufferBytes/len(d.leases) - l.bytes}
	hungry := len(l.offered) == 0
	if l.state.Reason == parking.ReasonFailing {
		room.Count = 1 - len(l.offered) // a trial will most likely fail
	}
	if hungry {
		room.Bytes = max(room.Bytes, 1)
	}
	low := room.Count > len(l.offered) && room.Bytes > l.bytes
	if low {
		step.Read = room
	}
	return step, hungry || low && !l.atEnd || l.done > l.recorded && quiet >= recordEvery || quiet >= renewEvery
}

func (l *lease) release(failed *parking.Rest) *parking.Rest {
	switch {
	case failed == nil:
		return &parking.Rest{State: l.state}
	case l.state.Reason == parking.ReasonFailing:
		return rest(*failed, l.state.Trials+1)
	}
	return rest(*failed, 0)
}

func (l *lease) apply(d *drainer, step *parking.Step, result *parking.Synced, asked time.Time) {
	if result.Status != parking.OK || step.Release != nil {
		l.end(d, step, result.Status)
		return
	}
	l.synced, l.recorded = asked, step.Done
	l.expiry.Reset(time.Until(asked.Add(leaseTime - leaseMargin)))
	if result.Wanted {
		l.drain.Revoke()
	}
	if step.Read.Count == 0 {
		return
	}
	stored, size := result.Messages, 0
	if len(l.finished) > 0 {
		l.passOver(stored)
		return
	}
	messages, first := make([]parking.Message, len(stored)), parking.State{}
	if l.read == 0 {
		first = l.state
	}
	for i, s := range stored {
		messages[i] = parking.Decode(d.Transport, d.Topic, l.key, s.Payload)
		l.offered, l.read, size = append(l.offered, offered{s.Seq, len(s.Payload)}), s.Seq, size+len(s.Payload)
	}
	l.bytes, l.atEnd = l.bytes+size, len(stored) < step.Read.Count && size < step.Read.Bytes
	if time.Since(asked) >= leaseTime-leaseMargin {
		l.drain.Lose() // the process was frozen, and the timer may not have run yet
	}
	l.drain.Offer(messages, first)
}

// passOver counts the stored copies of what the live handler finished as done.
func (l *lease) passOver(stored []parking.Stored) {
	for _, s := range stored {
		if s.Digest != l.finished[0].Digest {
			l.finished = nil
			return
		}
		l.read, l.done, l.finished = s.Seq, s.Seq, l.finished[1:]
	}
	if len(stored) == 0 {
		l.finished = nil
	}
}

func (l *lease) end(d *drainer, step *parking.Step, status parking.Status) {
	l.drop()
	if status != parking.OK {
		return
	}
	switch r := step.Release; {
	case r.Reason == parking.ReasonBusy:
		d.wanting = true
	case r.Reason != l.state.Reason:
		d.logParked(l.key, r)
	}
}
