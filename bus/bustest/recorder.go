package bustest

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/memory"
)

// recorder is a memory transport that remembers what it stored.
type recorder struct {
	*memory.Transport
	twice bool

	mu        sync.Mutex // held while storing, so that the lists have the broker's order
	published []transports.Message
	dead      []transports.Message // each under the topic that it came from
}

func (r *recorder) Publish(ctx context.Context, msgs []transports.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.Transport.Publish(ctx, msgs)
	from := len(r.published)
	for i, result := range transports.Results(len(msgs), err) {
		if result.Fate == transports.Stored {
			m := msgs[i]
			m.Body, m.Headers = bytes.Clone(m.Body), maps.Clone(m.Headers)
			r.published = append(r.published, m)
		}
	}
	if r.twice {
		// Only a Close in between can fail this, and then nothing is delivered.
		_ = r.Transport.Publish(context.WithoutCancel(ctx), r.published[from:])
	}
	return err
}

func (r *recorder) DeadLetter(ctx context.Context, sub transports.Subscription, msg transports.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.Transport.DeadLetter(ctx, sub, msg); err != nil {
		return err
	}
	msg.Topic = sub.Topic
	isTwin := func(other transports.Message) bool {
		return other.ID == msg.ID && other.Topic == sub.Topic && other.Headers[transports.HeaderDeadSubscription] == sub.Name
	}
	if !r.twice || msg.ID == "" || !slices.ContainsFunc(r.dead, isTwin) {
		r.dead = append(r.dead, msg)
	}
	return nil
}

// snapshot returns the lists so far. They are only ever appended to.
func (r *recorder) snapshot() (published, dead []transports.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.published, r.dead
}
