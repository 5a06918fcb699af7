package consume

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/transports"
)

func TestLedgerReportsOnlyAMessageThatMuchHasPassed(t *testing.T) {
	const count = 700
	body := make([]byte, 1<<20)
	for name, test := range map[string]struct {
		progress func(position int64) transports.Progress
		warnings int
	}{
		"one is stuck": {func(at int64) transports.Progress { return transports.Progress{Unfinished: []int64{1}, Next: at + 1} }, 3},
		"all finish":   {func(at int64) transports.Progress { return transports.Progress{Unfinished: []int64{at}, Next: at + 1} }, 0},
		"all wait":     {func(int64) transports.Progress { return transports.Progress{Unfinished: []int64{1}, Next: 2} }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			l := ledger{prefetch: 256, log: slog.New(slog.NewTextHandler(&log, nil))}
			for at := int64(1); at <= count; at++ {
				l.add(&transports.Delivery{Position: at, Message: transports.Message{Key: "k" + strconv.FormatInt(at, 10), ID: "m", Body: body}})
				l.review(new(test.progress(at)))
			}
			l.review(&transports.Progress{Next: count + 1})
			got := log.String()
			if strings.Count(got, "key=k1 id=m passed_mib") != test.warnings || strings.Count(got, "WARN") != test.warnings ||
				strings.Count(got, "has finished") != min(test.warnings, 1) {
				t.Errorf("want %d warnings, got:\n%s", test.warnings, got)
			}
		})
	}
}
