package when_test

import (
	"testing"
	"time"

	"github.com/lanebus/lanebus/internal/when"
)

var now = time.Date(2026, 1, 31, 9, 0, 0, 0, time.UTC)

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "30s": 30 * time.Second, "30 S": 30 * time.Second, "1h 30m": 90 * time.Minute,
		"7d": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour,
	} {
		if got, err := when.Duration(text); err != nil || got != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "30", "-1s", "1d-1h", "1,5s", "1 5s", "d", "999999d", "106750d100h"} {
		if got, err := when.Duration(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestTimes(t *testing.T) {
	want := now.Add(-2 * time.Hour)
	for _, text := range []string{
		"2h", "-2h", "2026-01-31T07:00:00Z", "2026-01-31t07:00:00.000z", "2026-01-31 08:00+01:00",
		"2026-01-31 08:00:00 +0100", "2026-01-31 07:00:00 UTC",
	} {
		if got, err := when.Time(text, now); err != nil || !got.Equal(want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	// "0" could as well mean offset 0, which is the other end of the log.
	for _, text := range []string{"", "0", "1769842800", "2026-01-31", "2026-01-31T07:00:00", "01/02/2026", "0001-01-01T00:00:00Z"} {
		if got, err := when.Time(text, now); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"7d", "1h 30m", "106750d100h", "2026-01-31T07:00:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = when.Time(text, now)
		d, err := when.Duration(text)
		if err != nil {
			return
		}
		if again, err := when.Duration(d.String()); err != nil || again != d {
			t.Fatalf("%q is %v, which reads back as %v, %v", text, d, again, err)
		}
	})
}
