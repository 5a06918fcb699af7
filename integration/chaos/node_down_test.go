//go:build chaos

package main

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

func TestNothingIsLostWhenANodeNeverReturnsFromAnOutage(t *testing.T) {
	errNoBoot := errors.New("the node does not boot")
	script := func(st *stage) []fault {
		kill := func() {
			if st.resizeURL != "" {
				if err := servers.SaveNewQueues(t.Context(), st.resizeURL); err != nil {
					st.abort(err)
				}
			}
			st.brokers.Kill()
		}
		outage := fault{kind: "kill every broker node", scope: brokerScope, inject: kill, heal: func(ctx context.Context) error {
			survivors := servers.Cluster{Nodes: st.brokers.Nodes[:2]}
			return errors.Join(errNoBoot, survivors.Start(ctx))
		}}
		return []fault{outage, outage}
	}
	for _, broker := range []string{"rabbitmq", "kafka"} {
		t.Run(broker, func(t *testing.T) {
			servers.NeedAll(t)
			var report strings.Builder
			err := run(t.Context(), settings{broker: broker, seed: 1, messages: 20_000, nodes: 3, script: script}, &report)
			failed, ok := errors.AsType[*failure](err)
			if !ok || !errors.Is(failed.error, errNoBoot) {
				t.Fatalf("the run ended with %v, want it to fail for the missing node", err)
			}
			for _, line := range []string{`faults +1`, `applied +20\d{3}`, `lost +0`, `applied twice +0`, `out of order +0`} {
				if !regexp.MustCompile(`(?m)^` + line + `$`).MatchString(report.String()) {
					t.Fatalf("the report has no line %q:\n%s%v", line, &report, err)
				}
			}
			_ = os.RemoveAll(failed.dir)
		})
	}
}
