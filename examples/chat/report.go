package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
)

type report struct {
	Keyless figures `json:"keyless"`
	Keyed   figures `json:"keyed"`

	*busyReport // nil with --input
}

func (r report) check() error {
	if r.busyReport == nil {
		return r.Keyed.check()
	}
	return errors.Join(r.Keyed.check(), r.busyReport.check())
}

type figures struct {
	Sent       int `json:"sent"`
	Handled    int `json:"handled"`
	Lost       int `json:"lost"`
	Duplicates int `json:"duplicates"`

	// OutOfOrder counts lines written after a later line of their conversation.
	OutOfOrder int `json:"out_of_order"`

	// PeakLag is the most sends that were committed and not yet handled.
	PeakLag int `json:"peak_lag"`

	// P99Millis runs from the outbox insert to the handler's commit.
	P99Millis float64 `json:"p99_latency_ms"`

	RepeatedSends int `json:"repeated_sends"`
	Failures      int `json:"handler_failures"`
}

// count compares the lines with the numbers of those applied, in their order.
func count(lines []line, applied []int) figures {
	f := figures{Sent: len(lines)}
	seen, latest := map[int]bool{}, map[string]int{}
	for _, n := range applied {
		if seen[n] {
			f.Duplicates++
			continue
		}
		seen[n] = true
		chat := lines[n].Chat
		if n < latest[chat] {
			f.OutOfOrder++
		}
		latest[chat] = max(latest[chat], n)
	}
	f.Handled, f.Lost = len(seen), len(lines)-len(seen)
	return f
}

func (f figures) check() error {
	if f.Lost+f.Duplicates+f.OutOfOrder > 0 {
		return fmt.Errorf("the keyed run broke a promise: %d lost, %d applied twice, %d out of order", f.Lost, f.Duplicates, f.OutOfOrder)
	}
	return nil
}

func (r report) print(out io.Writer, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(out).Encode(r)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\n\tsent\thandled\tlost\tapplied twice\tout of order\tpeak lag\tp99 latency\trepeated sends\tfailures\t\n")
	row := func(name string, f figures) {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%.0f ms\t%d\t%d\t\n",
			name, f.Sent, f.Handled, f.Lost, f.Duplicates, f.OutOfOrder, f.PeakLag, f.P99Millis, f.RepeatedSends, f.Failures)
	}
	row("keyless", r.Keyless)
	row("keyed", r.Keyed)
	if err := table.Flush(); err != nil || r.busyReport == nil {
		return err
	}
	return r.busyReport.print(out)
}
