package kafka

import (
	"context"
	"errors"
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

// errReplaced says that offsets are of an earlier topic of the same name.
var errReplaced = errors.New("the topic was deleted and created again")
