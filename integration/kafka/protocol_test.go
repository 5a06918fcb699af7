package kafka_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/transports"
)

// joinByBrokerProtocol adds a member that speaks KIP-848.
func (r *rig) joinByBrokerProtocol(opts ...kgo.Opt) (leave func()) {
	r.Helper()
	client := r.client(append(opts, kgo.ServerSideBalancer(), kgo.ConsumerGroup(r.sub.Group()))...)
	var polling sync.WaitGroup
	polling.Go(func() {
		for !client.PollFetches(context.Background()).IsClientClosed() {
			continue
		}
	})
	leave = sync.OnceFunc(func() { client.Close(); polling.Wait() })
	r.Cleanup(leave)
	return leave
}

func (r *rig) awaitMembers(n int) {
	r.Helper()
	r.await("the members to be counted", func() bool {
		lag, err := r.transport.Lag(r.Context(), r.sub)
		r.must(err)
		return lag.Members == n
	})
}

func TestMembersOfTheBrokerSideProtocolAreCounted(t *testing.T) {
	r := shared(t, 4)
	ours := r.join(joining{})
	ours.awaitOwning(4)
	leave := r.joinByBrokerProtocol(kgo.ConsumeTopics(r.topic.Name))
	r.await("a share to move", func() bool { n := len(ours.stats().Partitions); return n > 0 && n < 4 })
	r.awaitMembers(2)
	ours.stop()
	r.awaitMembers(1)

	for _, dryRun := range []bool{true, false} {
		_, err := r.transport.Rewind(t.Context(), r.sub, transports.Target{Start: transports.Earliest}, dryRun)
		r.wantError(err, transports.ErrActive)
	}
	if groups, err := r.transport.Groups(t.Context(), r.topic.Name); err != nil || !slices.Equal(groups, []string{r.sub.Group()}) {
		t.Errorf("the groups are %q (%v)", groups, err)
	}
	leave()
	r.awaitMembers(0)
	_, err := r.transport.Rewind(t.Context(), r.sub, transports.Target{Start: transports.Earliest}, false)
	r.must(err)
}
