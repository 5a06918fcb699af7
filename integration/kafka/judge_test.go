package kafka_test

import (
	"context"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/transports"
)

const oneKey = "k"

// send is publish under the checker. The messages share a key, so their order counts.
func (r *rig) send(ids ...string) {
	r.Helper()
	msgs := r.messages(ids...)
	for i := range msgs {
		msgs[i].Key = oneKey
	}
	r.must(r.sendWith(r.Context(), r.transport, msgs))
}

// sendWith tells the checker the fate of each message, as if all had one key.
func (r *rig) sendWith(ctx context.Context, transport transports.Transport, msgs []transports.Message) error {
	for _, m := range msgs {
		r.check.Enter(oneKey, m.ID)
	}
	err := transport.Publish(ctx, msgs)
	for i, result := range transports.Results(len(msgs), err) {
		r.check.Published(result.Fate, r.check.Find(msgs[i].ID))
	}
	return err
}

// record is a handler. It goes by the body, as other clients' records have no ID.
func (r *rig) record(_ context.Context, m message) error {
	r.check.Handled("member", r.check.Find(string(m.Data)))
	return nil
}

func (r *rig) judge(rules checker.Rules) {
	r.Helper()
	r.check.Verify(r.T, rules)
}
