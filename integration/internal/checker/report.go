package checker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// Rules choose what is demanded. The zero value allows what a crash may cause:
// repeats, and a member that has lost a key still running beside its new owner.
type Rules struct {
	// Clean is for runs without crashes: nothing is handled twice, and no two
	// members handle one key at once.
	Clean bool
	// Effects demands that every message was applied, and not only handled.
	Effects bool
	// Unordered drops the demands on order and overlap.
	Unordered bool
}

// Fault is a kind of violation.
type Fault string

// The kinds of violation.
const (
	Lost         Fault = "lost"
	Phantom      Fault = "never sent"
	OutOfOrder   Fault = "out of order"
	Overlap      Fault = "overlapping"
	HandledTwice Fault = "handled twice"
	AppliedTwice Fault = "applied twice"
)

// Violation is one broken promise.
type Violation struct {
	Fault   Fault
	Message Message
	Detail  string

	history []event // of the key
	near    int     // the place in history to show
}

// Report is the checker's verdict.
type Report struct {
	Sent, Handled, Applied, DeadLettered int // distinct messages
	// Redeliveries counts handler runs beyond each message's first, for whatever reason.
	Redeliveries int
	// Retries counts those of them that followed a failure in the same member.
	Retries int
	// LongestPause is the longest time between one message's first success and the next's.
	LongestPause time.Duration
	Violations   []Violation
}

// Check judges all that was recorded. Until the last message has arrived, it
// reports those on their way as lost.
func (c *Checker) Check(rules Rules) Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	var report Report
	var successes []int64
	for _, key := range slices.Sorted(maps.Keys(c.byKey)) {
		history := slices.Clone(c.byKey[key])
		slices.SortStableFunc(history, func(a, b event) int { return cmp.Compare(a.At, b.At) })
		j := judge{rules: rules, report: &report, history: history, ordered: key != "" && !rules.Unordered}
		successes = append(successes, j.run()...)
	}
	slices.Sort(successes)
	for i := 1; i < len(successes); i++ {
		report.LongestPause = max(report.LongestPause, time.Duration(successes[i]-successes[i-1]))
	}
	return report
}

// Pending returns an error while a sent message is unaccounted for. It is for polling.
func (c *Checker) Pending() error {
	report := c.Check(Rules{Unordered: true})
	report.Violations = slices.DeleteFunc(report.Violations, func(v Violation) bool { return v.Fault != Lost })
	return report.Err()
}

// Verify fails the test on a violation, or if nothing was sent.
func (c *Checker) Verify(t testing.TB, rules Rules) Report {
	t.Helper()
	report := c.Check(rules)
	if err := report.Err(); err != nil {
		t.Error(err)
	}
	if report.Sent == 0 {
		t.Error("checker: nothing was sent, so nothing was checked")
	}
	return report
}

// Count returns the number of violations of one kind.
func (r Report) Count(fault Fault) (n int) {
	for _, v := range r.Violations {
		if v.Fault == fault {
			n++
		}
	}
	return n
}

// Err describes the first violation of each kind, with its key's history.
func (r Report) Err() error {
	var errs []error
	shown := map[Fault]bool{}
	for _, v := range r.Violations {
		if !shown[v.Fault] {
			shown[v.Fault] = true
			errs = append(errs, fmt.Errorf("%d %s, first %s", r.Count(v.Fault), v.Fault, v))
		}
	}
	return errors.Join(errs...)
}

// String shows all of the message's own history, and its key's near the violation.
func (v Violation) String() string {
	const context = 12
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %s; the history of key %q:", v.Message, v.Detail, v.Message.Key)
	skipped := false
	for i, e := range v.history {
		if e.Message != v.Message && (i < v.near-context || i > v.near+context) {
			skipped = true
			continue
		}
		if skipped {
			text.WriteString("\n  ...")
		}
		skipped = false
		fmt.Fprintf(&text, "\n  %+10.4fs  %s %s", time.Duration(e.At-v.history[v.near].At).Seconds(), e.Message, e.Kind)
		if e.Member != "" {
			text.WriteString(" by " + e.Member)
		}
	}
	return text.String()
}
