package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

// audit puts a test's own messages and handlers under the checker.
type audit struct {
	*checker.ByID
	t *testing.T
}

func newAudit(t *testing.T) audit { return audit{checker.NewByID(), t} }

// publish gives each message a body by which the checker knows it.
func (a audit) publish(to transports.Transport, msgs []transports.Message) error {
	for i := range msgs {
		msgs[i].Body = []byte(a.Enter(msgs[i].Key, rand.Text())[0].ID)
	}
	err := to.Publish(a.t.Context(), msgs)
	for i, result := range transports.Results(len(msgs), err) {
		a.Published(result.Fate, a.Find(string(msgs[i].Body)))
	}
	return err
}

// options makes a member record each run of its handler.
func (a audit) options() *bus.SubscribeOptions {
	member := rand.Text()
	return &bus.SubscribeOptions{Middleware: []handler.Middleware{func(next handler.Raw) handler.Raw {
		return func(ctx context.Context, m handler.Message[[]byte]) error {
			finish := a.Handling(member, a.Find(string(m.Data)))
			err := next(ctx, m)
			finish(err)
			return err
		}
	}}}
}

func (a audit) verify(rules checker.Rules) {
	a.t.Helper()
	testenv.Eventually(a.t, "every confirmed message", a.Pending)
	a.Verify(a.t, rules)
}
