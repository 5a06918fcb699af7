package watermill

import (
	"sync"

	"github.com/lanebus/lanebus/handler"
)

// maxFailures bounds the entries of messages that never came back to this process.
const maxFailures = 1 << 16

// failures remembers the messages that will come again as attempt 1, because
// their last result used no attempt. The zero value is empty.
type failures struct {
	mu   sync.Mutex
	seen map[identity]bool
}

type identity struct{ topic, subscription, key, id string }

func identify(m *handler.Meta) identity { return identity{m.Topic, m.Subscription, m.Key, m.ID} }

// take forgets a message, and reports whether it was remembered.
func (f *failures) take(m *handler.Meta) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	found := f.seen[identify(m)]
	delete(f.seen, identify(m))
	return found
}

// note remembers plain errors too, which use no attempt when the bus cancelled the call.
func (f *failures) note(m *handler.Meta, result error) {
	outcome, _ := handler.OutcomeOf(result)
	if m.Attempt > 1 || outcome != handler.OutcomeRetry && outcome != handler.OutcomeUnavailable {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.seen == nil {
		f.seen = map[identity]bool{}
	}
	for other := range f.seen {
		if len(f.seen) < maxFailures {
			break
		}
		delete(f.seen, other)
	}
	f.seen[identify(m)] = true
}
