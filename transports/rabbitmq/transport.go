// Package rabbitmq is the transport for RabbitMQ 4.0 or later. It needs no plugin.
//
// Importing it registers amqp:// and amqps://:
//
//	amqp://user:password@host1:5672,host2:5672/vhost?prefetch=64
//
// [Open] takes the same URL, and the [Options] that a URL cannot hold. A topic
// is a fanout exchange, and a subscription is a set of quorum queues that its
// members share, one member to a queue. Messages are in Watermill's wire
// format. docs/rabbitmq.md has the parameters, the topology and the limits.
package rabbitmq

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/lanebus/lanebus/transports"
)

func init() {
	for _, scheme := range [...]string{"amqp", "amqps"} {
		transports.Register(scheme, func(ctx context.Context, u transports.URL, log *slog.Logger) (transports.Transport, error) {
			t, err := open(ctx, u, Options{Logger: log})
			if err != nil {
				return nil, err
			}
			return t, nil
		})
	}
}

// Transport is a client of one RabbitMQ broker or cluster.
type Transport struct {
	opts   Options
	dialer *dialer
	wire   wireFormat

	// A resource alarm stops the broker reading a connection that publishes, so
	// nothing else shares that one. Each Consume has a connection of its own.
	publishing, control *link

	inspector   *inspector
	inventories sync.Map // seal -> *inventory

	turn    atomic.Uint32 // deals keyless messages out
	layouts sync.Map      // names -> layout, as last declared
	counts  sync.Map      // names -> partitions, as last found
}

var (
	_ transports.Transport        = (*Transport)(nil)
	_ transports.Pinger           = (*Transport)(nil)
	_ transports.TopicDeclarer    = (*Transport)(nil)
	_ transports.LagReader        = (*Transport)(nil)
	_ transports.Rewinder         = (*Transport)(nil)
	_ transports.Tailer           = (*Transport)(nil)
	_ transports.DeadLetterWalker = (*Transport)(nil)
	_ transports.OriginalKeeper   = (*Transport)(nil)
)

// Open connects to the first host of url that answers. It fails if none does,
// or if the broker refuses the credentials. ctx bounds the opening only.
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
	s, err := newSettings(u, opts)
	if err != nil {
		return nil, failed(err)
	}
	d := newDialer(s)
	t := &Transport{
		opts: s.Options, dialer: d, wire: wireFormat{marshaler: s.Marshaler},
		publishing: &link{dialer: d, role: "publish"},
		control:    &link{dialer: d, role: "control"},
		inspector:  &inspector{dialer: d},
	}
	if _, err := t.publishing.get(ctx); err != nil {
		d.close()
		return nil, failed(err)
	}
	return t, nil
}

// Ping implements [transports.Pinger]. It fails while the broker is out of
// reach, and while a resource alarm is holding this transport's publishes back.
func (t *Transport) Ping(ctx context.Context) error {
	c, err := t.publishing.get(ctx)
	if err == nil {
		err = c.alarm()
	}
	if err == nil {
		err = c.do(ctx, func(s *session) error {
			_, err := s.channel()
			return err
		})
	}
	return failed(err)
}

// MarshalOriginal implements [transports.OriginalKeeper].
func (*Transport) MarshalOriginal(m *transports.Message) []byte { return marshalOriginal(m) }

// UnmarshalOriginal implements [transports.OriginalKeeper].
func (*Transport) UnmarshalOriginal(m *transports.Message, data []byte) transports.Original {
	return unmarshalOriginal(m, data)
}

// Close implements [transports.Transport].
func (t *Transport) Close() error {
	t.dialer.close()
	return nil
}

// failed names the package in an error that leaves it.
func failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rabbitmq: %w", err)
}
