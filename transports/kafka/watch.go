package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"
)

const (
	watchInterval = 2 * time.Second

	// A topic counts as deleted after this many answers in a row without it, since
	// a broker that has just started may not know it yet.
	missingLooks = 2
)

// topicWatch follows the topics that someone is reading.
type topicWatch struct {
	cluster *cluster
	topics  []string
	ids     map[string]sarama.Uuid // at the start
}

func newTopicWatch(c *cluster, layouts ...*layout) topicWatch {
	w := topicWatch{cluster: c, ids: map[string]sarama.Uuid{}}
	for _, l := range layouts {
		w.topics, w.ids[l.name] = append(w.topics, l.name), l.id
	}
	return w
}

// run shows each topic to seen, again and again, and tells gone of one that has
// been deleted or replaced.
func (w topicWatch) run(ctx context.Context, gone func(error), seen func(*layout)) {
	missing := map[string]int{}
	every(ctx, watchInterval, nil, func() {
		layouts, _ := w.cluster.describe(ctx, w.topics...) // the reader reports an outage
		for _, l := range layouts {
			switch {
			case l.missing():
				if missing[l.name]++; missing[l.name] >= missingLooks {
					gone(fmt.Errorf("topic %q was deleted", l.name))
				}
			case l.err != nil:
			case replaced(w.ids[l.name], l.id):
				gone(fmt.Errorf("topic %q was deleted and created again", l.name))
			default:
				delete(missing, l.name)
				seen(l)
			}
		}
	})
}

// watchDeadLetters brings the dead-letter topic back if it is deleted, before a
// broker's auto-creation can do so with a retention, and says what was lost.
func (s *session) watchDeadLetters(life context.Context) {
	spec := deadLetterSpec(s.sub)
	var id sarama.Uuid
	if l := s.t.cluster.known(spec.name); l != nil {
		id = l.id
	}
	missing := 0
	lost := func() {
		s.t.opts.Logger.Error("kafka: the dead-letter topic was deleted, and the letters in it are gone", "topic", spec.name, "group", s.sub.Group())
	}
	every(life, watchInterval, nil, func() {
		layouts, err := s.t.cluster.describe(life, spec.name)
		switch {
		case err != nil:
		case layouts[0].missing():
			if missing++; missing == missingLooks {
				lost()
				id = sarama.Uuid{}
			}
			if missing >= missingLooks {
				_, _ = s.t.ensure(life, spec) // the next dead letter reports a failure
			}
		case layouts[0].err == nil:
			if replaced(id, layouts[0].id) {
				lost()
			}
			id, missing = layouts[0].id, 0
		}
	})
}

// replaced allows for a broker that gives no ID, as in a cluster being upgraded.
func replaced(before, now sarama.Uuid) bool {
	return before != now && before != sarama.Uuid{} && now != sarama.Uuid{}
}

// unreplaced fails unless the topic is still the one with the given ID.
func (c *cluster) unreplaced(ctx context.Context, topic string, id sarama.Uuid) error {
	layouts, err := c.existing(ctx, topic)
	if err == nil && replaced(id, layouts[0].id) {
		return errReplaced
	}
	return err
}

// every calls work at each interval and each signal, until ctx ends.
func every(ctx context.Context, interval time.Duration, now <-chan struct{}, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-now:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return
		}
		work()
	}
}
