package dispatch

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/internal/safetext"
)

// Policy is a subscription's rules. Its methods make every decision about a
// message's fate, and do no I/O.
type Policy struct {
	MaxAttempts int // negative for no limit
	Backoff     backoff.Policy
	TTL         time.Duration
	Tombstones  bool
}

type action int

const (
	// handle calls the handler.
	handle action = iota
	// done finishes the message.
	done
	// retry leaves the message at the head of its lane.
	retry
	// deadLetter finishes the message once its dead letter is stored.
	deadLetter
)

type decision struct {
	action action
	result lanes.Result
}

// outcome is what a handler and its middleware made of a message.
type outcome struct {
	err    error
	repeat bool // the inbox skipped it
}

var held = decision{retry, lanes.Result{Verdict: lanes.Held}}

func finish(verdict lanes.Verdict) decision { return decision{done, lanes.Result{Verdict: verdict}} }

func giveUp(reason *lanes.DeadLetterReason) decision {
	return decision{deadLetter, lanes.Result{DeadLetter: reason}}
}

// before decides whether a message needs its handler.
func (p *Policy) before(it *lanes.Item, m *handler.Meta, unreadable error) decision {
	switch {
	case it.DeadLetter != nil:
		return giveUp(it.DeadLetter)
	case unreadable != nil:
		return giveUp(&lanes.DeadLetterReason{Cause: plain(unreadable), Attempts: 1})
	case m.Tombstone && !p.Tombstones:
		return finish(lanes.Tombstone)
	case p.TTL > 0 && !m.Time.IsZero() && time.Since(m.Time) > p.TTL:
		return finish(lanes.Expired)
	}
	return decision{action: handle}
}

// after decides what follows an attempt.
func (p *Policy) after(it *lanes.Item, o outcome) decision {
	switch {
	case o.err == nil && o.repeat:
		return finish(lanes.Repeat)
	case o.err == nil:
		return finish(lanes.Handled)
	}
	asked, delay := handler.OutcomeOf(o.err)
	verdict, failures := lanes.Retry, it.Attempts+1
	switch {
	case asked == handler.OutcomeIgnored:
		return finish(lanes.Ignored)
	case it.Context().Err() != nil:
		// The bus cancelled it, which is no fault of the message.
		return held
	case asked == handler.OutcomeUnavailable:
		verdict, failures = lanes.Unavailable, it.Uncounted+1
	case asked == handler.OutcomePermanent, p.MaxAttempts >= 0 && failures >= p.MaxAttempts:
		return giveUp(&lanes.DeadLetterReason{Cause: plain(o.err), Attempts: failures})
	}
	return decision{retry, lanes.Result{Verdict: verdict, Delay: cmp.Or(delay, p.Backoff.Delay(failures)), Err: plain(o.err)}}
}

// holdsLane reports whether a result of the handler may leave its message
// unfinished, so that the rest of its key must wait.
func holdsLane(err error) bool {
	asked, _ := handler.OutcomeOf(err)
	return asked != handler.OutcomeDone && asked != handler.OutcomeIgnored
}

// plain keeps only an error's text. The error may be a nil pointer whose Error
// panics; fmt survives that.
func plain(err error) error { return errors.New(safetext.Clip(fmt.Sprint(err))) }
