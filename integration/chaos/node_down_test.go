//go:build chaos

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

type joined interface {
	error
	Unwrap() []error
}

var errNoBoot = errors.New("the node does not boot")

// outageForGood kills every node, and starts only two. The run must not reach the second outage.
func outageForGood(t *testing.T, st *stage) []fault {
	outage := fault{kind: "kill every broker node", scope: brokerScope, inject: st.brokers.Kill, heal: func(ctx context.Context) error {
		survivors := servers.Cluster{Nodes: st.brokers.Nodes[:2]}
		err := survivors.Start(ctx)
		if err == nil && st.kafkaURL != "" {
			err = electAmong(ctx, t, st.kafkaURL, len(survivors.Nodes))
		}
		if err != nil {
			t.Errorf("the survivors did not take over: %v\nthe logs are in %s", err, st.dir)
		}
		return errNoBoot
	}}
	return []fault{outage, outage}
}

func TestNothingIsLostWhenANodeNeverReturnsFromAnOutage(t *testing.T) {
	for _, broker := range []string{"rabbitmq", "kafka"} {
		t.Run(broker, func(t *testing.T) {
			servers.NeedAll(t)
			script := func(st *stage) []fault { return outageForGood(t, st) }
			var report strings.Builder
			err := run(t.Context(), settings{broker: broker, seed: 1, messages: 10_000, nodes: 3, script: script}, &report)
			failed, ok := errors.AsType[*failure](err)
			if !ok || !errors.Is(failed.error, errNoBoot) {
				t.Fatalf("the run ended with %v, want it to fail for the missing node", err)
			}
			if causes, ok := errors.AsType[joined](failed.error); !ok || len(causes.Unwrap()) != 1 {
				t.Fatalf("the run ended with %v, want no cause but the missing node", err)
			}
			for _, line := range []string{`faults +1`, `applied +10\d{3}`, `lost +0`, `applied twice +0`, `out of order +0`} {
				if !regexp.MustCompile(`(?m)^` + line + `$`).MatchString(report.String()) {
					t.Fatalf("the report has no line %q:\n%s%v", line, &report, err)
				}
			}
			if !t.Failed() {
				_ = os.RemoveAll(failed.dir)
			}
		})
	}
}

// electAmong follows "A partition has no leader after an outage" in the manual. Kafka waits for the
// missing node if the others register before it is fenced. That is a race, so in most runs the election changes nothing.
func electAmong(ctx context.Context, t *testing.T, url string, survivors int) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for elected := false; ; {
		brokers, leaderless, err := lookAtKafka(ctx, url)
		if err == nil && brokers == survivors {
			if elected && leaderless == 0 {
				return nil
			}
			t.Logf("forcing an election, with %d partitions that have no leader", leaderless)
			_, err = servers.Output(servers.KafkaTool(ctx, "org.apache.kafka.tools.LeaderElectionCommand",
				"--bootstrap-server", servers.KafkaHosts(url), "--election-type", "unclean", "--all-topic-partitions"))
			elected = elected || err == nil
		}
		if late := sleep(ctx, watchInterval); late != nil {
			return fmt.Errorf("%d brokers, and %d partitions with no leader: %w", brokers, leaderless, errors.Join(err, late))
		}
	}
}

func lookAtKafka(ctx context.Context, url string) (brokers, leaderless int, err error) {
	err = servers.WithKafka(url, func(client *kgo.Client) error {
		cluster, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
		if err != nil {
			return err
		}
		brokers = len(cluster.Brokers)
		for _, topic := range cluster.Topics {
			for _, partition := range topic.Partitions {
				if partition.Leader < 0 {
					leaderless++
				}
			}
		}
		return nil
	})
	return brokers, leaderless, err
}
