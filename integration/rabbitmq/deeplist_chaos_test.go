//go:build chaos

package rabbitmq_test

import (
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

// One consumer can hold 65,535 messages.
func TestLookingChangesNothingInAListThatOneConsumerCannotHold(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	transport := connect(t, url, nil)
	sub := declared(t, transport, 1)
	letters := bury(t, transport, sub, 70_000)
	wantIDs(t, list(t, transport, sub), letters)

	enough := errors.New("enough")
	first := func(m transports.Message) (transports.DeadLetterAction, error) {
		if m.ID != letters[0].ID {
			t.Errorf("the list begins with letter %s, want %s", m.ID, letters[0].ID)
		}
		return transports.Keep, enough
	}
	wantError(t, transport.WalkDeadLetters(t.Context(), sub, first), enough)

	network := proxy.New(t, url)
	wantError(t, connect(t, network.URL, nil).WalkDeadLetters(t.Context(), sub, func(m transports.Message) (transports.DeadLetterAction, error) {
		network.Refuse() // as if the process were killed
		return first(m)
	}), enough)

	var lookers sync.WaitGroup
	for range 3 {
		lookers.Go(func() {
			if err := transport.WalkDeadLetters(t.Context(), sub, first); !errors.Is(err, enough) {
				t.Error(err)
			}
		})
	}
	lookers.Wait()

	// A purge makes room in the first consumer, and later letters must not take it.
	late := numbered(sub.DeadLetters(), 10)
	for i := range late {
		late[i].ID = "late-" + strconv.Itoa(i)
	}
	const purged = 100
	visits := 0
	wantError(t, transport.WalkDeadLetters(t.Context(), sub, func(transports.Message) (transports.DeadLetterAction, error) {
		if visits++; visits <= purged {
			return transports.Purge, nil
		} else if visits < 2000 {
			return transports.Keep, nil
		}
		return transports.Keep, errors.Join(enough, transport.Publish(t.Context(), late))
	}), enough)
	wantIDs(t, list(t, transport, sub), slices.Concat(letters[purged:], late))
}
