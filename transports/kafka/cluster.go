package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

// hedgeDelay is how long one broker may be silent before another is asked too.
const hedgeDelay = 500 * time.Millisecond

type topicPartition struct {
	topic     string
	partition int32
}

func (tp topicPartition) String() string {
	return fmt.Sprintf("partition %d of %q", tp.partition, tp.topic)
}

func (tp topicPartition) compare(other topicPartition) int {
	return cmp.Or(cmp.Compare(tp.topic, other.topic), cmp.Compare(tp.partition, other.partition))
}

// noEpoch stands for a leader epoch that is not known.
const noEpoch = -1

// position is the end of what has been read of a log, and the leader epoch under
// which the log held it. A log that was cut short and has grown again has the same
// offsets, but ends that epoch sooner (KIP-320).
type position struct {
	offset int64
	epoch  int32
}

type leader struct {
	addr  string // "" while there is none
	epoch int32
}

// layout is a topic as a broker described it. It never changes.
type layout struct {
	name    string
	id      sarama.Uuid // zero before Kafka 2.8
	leaders []leader    // by partition
	asked   time.Time   // it is no older than this
	err     error       // wraps ErrNotFound if the topic is missing
}

func (l *layout) missing() bool { return errors.Is(l.err, transports.ErrNotFound) }

func (l *layout) partitions() []topicPartition {
	all := make([]topicPartition, len(l.leaders))
	for i := range all {
		all[i] = topicPartition{l.name, int32(i)}
	}
	return all
}

// cluster knows which broker to ask. Its requests are of versions that every
// Kafka from 2.1 to 4 accepts.
type cluster struct {
	*pool
	seeds []string

	mu           sync.Mutex
	brokers      []string
	mostBrokers  int // a broker that is down is not listed
	controller   string
	preferred    string // the last broker to answer
	layouts      map[string]*layout
	coordinators map[string]string
}

// newCluster connects only once it is asked something.
func newCluster(config *sarama.Config, seeds []string, log *slog.Logger) *cluster {
	p := &pool{config: config, log: log, idle: map[string][]*conn{}, throttles: map[traffic]time.Time{}}
	p.life, p.end = context.WithCancelCause(context.Background())
	return &cluster{pool: p, seeds: seeds, layouts: map[string]*layout{}, coordinators: map[string]string{}}
}

func (c *cluster) candidates() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var addrs []string
	for _, addr := range slices.Concat([]string{c.preferred}, c.brokers, c.seeds) {
		if addr != "" && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// askAny returns the first answer that any broker gives. Each gets its own copy
// of the request, because sarama writes to it.
func askAny[Req, Res any](ctx context.Context, c *cluster, method func(*sarama.Broker, *Req) (Res, error), req Req) (Res, error) {
	type answer struct {
		addr string
		res  Res
		err  error
	}
	addrs := c.candidates()
	answers := make(chan answer, len(addrs))
	var asking sync.WaitGroup
	defer asking.Wait()
	race, cancel := context.WithCancel(ctx)
	defer cancel()

	var none Res
	var failures []error
	for asked := 0; len(failures) < len(addrs); {
		var hedge <-chan time.Time
		if asked < len(addrs) {
			addr, req := addrs[asked], req
			asking.Go(func() {
				res, err := send(race, c, addr, method, &req)
				if hungUp(err) { // it may only have been an old connection
					res, err = send(race, c, addr, method, &req)
				}
				answers <- answer{addr, res, err}
			})
			asked++
			hedge = time.After(hedgeDelay)
		}
		select {
		case <-hedge:
		case a := <-answers:
			if a.err == nil {
				c.mu.Lock()
				c.preferred = a.addr
				c.mu.Unlock()
				return a.res, nil
			}
			if isAny(a.err, errLogin, transports.ErrClosed) {
				return none, a.err
			}
			failures = append(failures, a.err)
		}
	}
	return none, unreachable(failures)
}

// unreachable puts every broker's failure on one line.
func unreachable(failures []error) error {
	format := "%w: " + strings.Repeat("; %w", len(failures))[len("; "):]
	if slices.ContainsFunc(failures, hungUp) {
		format += " (a broker hangs up on a client whose TLS or SASL settings differ from its own)"
	}
	args := []any{errUnreachable}
	for _, err := range failures {
		args = append(args, err)
	}
	return fmt.Errorf(format, args...)
}

// describe asks for the topics' layouts, creating none, and remembers them.
func (c *cluster) describe(ctx context.Context, topics ...string) ([]*layout, error) {
	req := sarama.NewMetadataRequest(c.config.Version, nil)
	req.Topics = append([]string{}, topics...) // nil would mean every topic
	asked := time.Now()
	res, err := askAny(ctx, c, (*sarama.Broker).GetMetadata, *req)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	addrs := map[int32]string{}
	c.brokers = nil
	for _, b := range res.Brokers {
		addrs[b.ID()] = b.Addr()
		c.brokers = append(c.brokers, b.Addr())
	}
	c.mostBrokers = max(c.mostBrokers, len(c.brokers))
	c.controller = cmp.Or(addrs[res.ControllerID], c.preferred)

	layouts := make([]*layout, len(topics))
	for i, name := range topics {
		found := slices.IndexFunc(res.Topics, func(t *sarama.TopicMetadata) bool { return t.Name == name })
		if found < 0 {
			return nil, fmt.Errorf("topic %q: %w", name, sarama.ErrIncompleteResponse)
		}
		l := newLayout(res.Topics[found], addrs)
		if layouts[i], l.asked = l, asked; l.err != nil {
			continue
		}
		// A topic never shrinks: a broker that says so lags, and must not move keys back.
		if old := c.layouts[name]; old != nil && old.id == l.id && l.id != (sarama.Uuid{}) && len(old.leaders) > len(l.leaders) {
			l.leaders = append(l.leaders, old.leaders[len(l.leaders):]...)
		}
		c.layouts[name] = l
	}
	return layouts, nil
}

func newLayout(t *sarama.TopicMetadata, addrs map[int32]string) *layout {
	l := &layout{name: t.Name, id: t.Uuid, leaders: make([]leader, len(t.Partitions))}
	switch {
	case t.Err == sarama.ErrUnknownTopicOrPartition:
		l.err = fmt.Errorf("topic %q: %w", t.Name, transports.ErrNotFound)
	case t.Err != sarama.ErrNoError:
		l.err = fmt.Errorf("topic %q: %w", t.Name, t.Err)
	case len(t.Partitions) == 0:
		l.err = fmt.Errorf("topic %q: %w", t.Name, sarama.ErrLeaderNotAvailable)
	}
	for _, p := range t.Partitions {
		if p.ID >= 0 && int(p.ID) < len(l.leaders) {
			l.leaders[p.ID] = leader{addrs[p.Leader], p.LeaderEpoch}
		}
	}
	return l
}

// existing describes topics that must exist.
func (c *cluster) existing(ctx context.Context, topics ...string) ([]*layout, error) {
	return retry(ctx, func() ([]*layout, error) {
		layouts, err := c.describe(ctx, topics...)
		for _, l := range layouts {
			err = cmp.Or(err, l.err)
		}
		return layouts, err
	})
}

// brokerList returns the brokers that were last listed, the controller, and the most ever listed.
func (c *cluster) brokerList() (brokers []string, controller string, most int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.brokers, c.controller, c.mostBrokers
}

// known returns the last good layout of a topic, or nil.
func (c *cluster) known(topic string) *layout {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.layouts[topic]
}

func (c *cluster) leader(tp topicPartition) leader {
	if l := c.known(tp.topic); l != nil && int(tp.partition) < len(l.leaders) {
		return l.leaders[tp.partition]
	}
	return leader{}
}

// refresh looks for new leaders. If it fails, so will the next request, with a
// better error.
func (c *cluster) refresh(ctx context.Context, parts ...topicPartition) {
	_, _ = c.describe(ctx, topicsOf(parts)...)
}

func topicsOf(parts []topicPartition) []string {
	var topics []string
	for _, tp := range parts {
		if !slices.Contains(topics, tp.topic) {
			topics = append(topics, tp.topic)
		}
	}
	return topics
}
