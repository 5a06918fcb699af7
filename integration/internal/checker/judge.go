package checker

import (
	"cmp"
	"fmt"
	"slices"
)

// A judge applies the rules to the history of one key.
type judge struct {
	rules   Rules
	ordered bool
	history []event
	report  *Report
}

// A fate holds the places in the history of one message's events.
type fate struct {
	Message
	places map[kind][]int
}

func (f fate) was(kinds ...kind) bool {
	return slices.ContainsFunc(kinds, func(k kind) bool { return len(f.places[k]) > 0 })
}

// run returns the time of each message's first success.
func (j *judge) run() (successes []int64) {
	fates := j.fates()
	for _, f := range fates {
		j.count(f)
		j.checkArrival(f)
		if f.was(handled) {
			successes = append(successes, j.history[f.places[handled][0]].At)
		}
	}
	if j.ordered {
		j.checkOrder(fates, started, handled)
		j.checkOrder(fates, applied, applied)
		j.checkOverlap()
	}
	return successes
}

// fates are in the order of sending.
func (j *judge) fates() []fate {
	var fates []fate
	index := map[Message]int{}
	for place, e := range j.history {
		i, known := index[e.Message]
		if !known {
			i, index[e.Message] = len(fates), len(fates)
			fates = append(fates, fate{e.Message, map[kind][]int{}})
		}
		fates[i].places[e.Kind] = append(fates[i].places[e.Kind], place)
	}
	slices.SortStableFunc(fates, func(a, b fate) int { return cmp.Compare(a.Seq, b.Seq) })
	return fates
}

func (j *judge) count(f fate) {
	j.report.Sent += min(len(f.places[sent]), 1)
	j.report.Handled += min(len(f.places[handled]), 1)
	j.report.Applied += min(len(f.places[applied]), 1)
	j.report.DeadLettered += min(len(f.places[deadLettered]), 1)
	j.report.Redeliveries += max(len(f.places[started])-1, 0)
	for _, failure := range f.places[failed] {
		if slices.ContainsFunc(f.places[started], func(start int) bool {
			return start > failure && j.history[start].Member == j.history[failure].Member
		}) {
			j.report.Retries++
		}
	}
}

func (j *judge) checkArrival(f fate) {
	if f.was(sent) && !f.was(deadLettered, parked) {
		switch {
		case !f.was(handled, applied):
			j.violation(Lost, f.Message, f.places[sent][0], "it was sent, but never handled, dead-lettered or parked")
		case j.rules.Effects && !f.was(applied):
			j.violation(Lost, f.Message, f.places[handled][0], "it was handled, but has no effect")
		}
	}
	if arrivals := slices.Concat(f.places[started], f.places[applied], f.places[deadLettered]); len(arrivals) > 0 && !f.was(sent, uncertain) {
		detail := "it arrived, but nobody sent it"
		if f.was(rolledBack) {
			detail = "it arrived, but was rolled back or refused"
		}
		j.violation(Phantom, f.Message, arrivals[0], detail)
	}
	if places := f.places[applied]; len(places) > 1 {
		j.violation(AppliedTwice, f.Message, places[1], fmt.Sprintf("it has %d effects", len(places)))
	}
	if places := f.places[handled]; j.rules.Clean && len(places) > 1 {
		j.violation(HandledTwice, f.Message, places[1], fmt.Sprintf("it was handled %d times", len(places)))
	}
}

// checkOrder demands that no message first begins before each earlier one has
// first ended. It thus also catches one that passes a message waiting to retry.
func (j *judge) checkOrder(fates []fate, begin, end kind) {
	var ahead Message
	allEnded := -1 // the place by which all earlier messages had ended
	for _, f := range fates {
		if f.was(begin) && f.places[begin][0] < allEnded {
			j.violation(OutOfOrder, f.Message, f.places[begin][0], fmt.Sprintf("it was %s before %s was %s", begin, ahead, end))
		}
		if !f.was(sent) || !f.was(begin) {
			continue // an uncertain one may be stored late, and a lost one is reported as that
		}
		ended := f.places[begin][0]
		if f.was(end) && !f.was(deadLettered) {
			ended = f.places[end][0]
		}
		if ended > allEnded {
			ahead, allEnded = f.Message, ended
		}
	}
}

func (j *judge) checkOverlap() {
	running := map[string][]Message{} // by member
	for place, e := range j.history {
		member := e.Member
		if j.rules.Clean {
			member = ""
		}
		switch e.Kind {
		case started:
			if others := running[member]; len(others) > 0 {
				j.violation(Overlap, e.Message, place, fmt.Sprintf("it started while %s was running", others[0]))
			}
			running[member] = append(running[member], e.Message)
		case handled, failed:
			if i := slices.Index(running[member], e.Message); i >= 0 {
				running[member] = slices.Delete(running[member], i, i+1)
			}
		}
	}
}

func (j *judge) violation(fault Fault, m Message, place int, detail string) {
	j.report.Violations = append(j.report.Violations, Violation{Fault: fault, Message: m, Detail: detail, history: j.history, near: place})
}
