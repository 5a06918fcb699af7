// Package kafka is the transport for Apache Kafka. Importing it registers
// kafka://host1:9092,host2:9092; [Open] takes what a URL cannot say.
//
// It speaks to the brokers through sarama's connections and requests, but not
// through its producer or consumer group, which can neither tell a refused
// record from one that may be stored, nor obey a context, nor bound what they
// buffer by bytes. docs/kafka.md lists the parameters, topics, rights and limits.
package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

const openTimeout = 8 * time.Second

func init() {
	transports.Register("kafka", func(ctx context.Context, u transports.URL, log *slog.Logger) (transports.Transport, error) {
		t, err := open(ctx, u, Options{Logger: log})
		if err != nil {
			return nil, err
		}
		return t, nil
	})
}

// Transport is a connection to one Kafka cluster.
type Transport struct {
	opts     Options
	cluster  *cluster
	producer *producer
	topics   topicCache

	// incarnations holds the ID that each topic had when a group last read it here.
	incarnations sync.Map // groupTopic to sarama.Uuid
	lastCommits  lastCommits
}

var _ interface {
	transports.Transport
	transports.Pinger
	transports.TopicDeclarer
	transports.LagReader
	transports.GroupLister
	transports.Rewinder
	transports.Tailer
	transports.DeadLetterWalker
	transports.OriginalKeeper
} = (*Transport)(nil)

// Open connects to the cluster at a kafka:// URL, for use with bus.New. What the
// URL says overrides opts, which may be nil. It fails within ten seconds if no
// broker answers, and at once if one refuses the credentials.
func Open(ctx context.Context, url string, opts *Options) (*Transport, error) {
	u, err := transports.ParseURL(url)
	if err != nil {
		return nil, err
	}
	if opts == nil {
		opts = &Options{}
	}
	return open(ctx, u, *opts)
}

func open(ctx context.Context, u transports.URL, opts Options) (*Transport, error) {
	var config *sarama.Config
	err := opts.readURL(u)
	if err == nil {
		config, err = opts.resolve()
	}
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	t := &Transport{opts: opts, cluster: newCluster(config, u.Addresses(defaultPort))}
	t.cluster.log, t.producer = opts.Logger, newProducer(t)
	t.cluster.maxUnpacked = opts.MaxUnpackedBytes
	if err := t.Ping(ctx); err != nil {
		_ = t.Close()
		return nil, err
	}
	return t, nil
}

// Ping implements [transports.Pinger]. It fails if no broker answers, or if
// messages are waiting for a partition that keeps refusing them.
func (t *Transport) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if _, err := t.cluster.describe(ctx); err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return t.producer.trouble()
}

// Close implements [transports.Transport].
func (t *Transport) Close() error {
	t.cluster.close()
	t.producer.close()
	return nil
}

// ours says which package an error, if there is one, comes from.
func ours(err error) error {
	if err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
