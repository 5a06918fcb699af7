package rabbitmq

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/internal/params"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/topology"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/wire"
)

// Options configures [Open]. Nil and the zero value mean the defaults. Where
// the URL has a parameter for the same thing, the URL wins.
type Options struct {
	// TLS is the configuration for an amqps:// URL. Nil trusts the system's roots.
	TLS *tls.Config

	// ClientName is what operators see in the broker's list of connections,
	// followed by each connection's role. Empty means the program's name.
	ClientName string

	// Prefetch is the most unacknowledged messages that the broker sends from one
	// queue. An ordered subscription keeps the value that it was created with.
	// 0 means that value, or else 256; for other subscriptions, 8 per listener.
	Prefetch int

	// NoDeclare creates nothing on the broker, so that read and write rights are
	// enough. What is missing is [transports.ErrNotFound].
	NoDeclare bool

	// Marshaler replaces the built-in wire format, which is a faster equal of
	// watermill-amqp's DefaultMarshaler.
	Marshaler Marshaler

	// Configure adjusts the client's settings before each connection is made, so
	// it can also supply fresh credentials. It may be called concurrently. A Dial
	// that it sets needs a timeout of its own, since Close waits for it.
	// Recovery is ignored: the client's own can acknowledge the wrong message.
	Configure func(*amqp.Config)

	// Logger hears of lost connections and resource alarms. Nil means [slog.Default].
	Logger *slog.Logger
}

// Marshaler is watermill-amqp's interface of that name, so its marshalers and a
// team's own fit. It sees string headers only, and none that start with
// "lanebus-": the transport adds those afterwards, and makes every message
// persistent. It is called concurrently.
type Marshaler interface {
	Marshal(msg *message.Message) (amqp.Publishing, error)
	Unmarshal(delivery amqp.Delivery) (*message.Message, error)
}

const (
	defaultHeartbeat = 10 * time.Second

	// connectBudget is shared by the hosts, so that a dead cluster is reported as
	// soon as a dead node is.
	connectBudget     = 8 * time.Second
	minConnectTimeout = time.Second
)

// settings are the options and the URL, merged and checked.
type settings struct {
	Options
	dial               conn.Settings
	disconnectedMillis int
}

func newSettings(u transports.URL, opts Options) (settings, error) {
	port := 5672
	switch u.Scheme {
	case "amqp":
	case "amqps":
		port = 5671
	default:
		return settings{}, fmt.Errorf("the URL's scheme is %q, want amqp or amqps", u.Scheme)
	}
	s := settings{Options: opts, dial: conn.Settings{Addresses: u.Addresses(port), Vhost: cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")}}
	s.Logger = cmp.Or(s.Logger, slog.Default())
	s.ClientName = cmp.Or(s.ClientName, filepath.Base(os.Args[0]))

	var mechanism string
	var files params.TLSFiles
	var heartbeatSeconds, connectMillis int // the units of RabbitMQ's URI specification
	common := params.Common{ClientName: &s.ClientName, AuthMechanism: &mechanism, NoDeclare: &s.NoDeclare, TLS: &files}
	faults := []error{params.Read(u, common, map[string]params.Reader{
		"connection_timeout":            params.Number(&connectMillis, 3_600_000),
		"consumer_disconnected_timeout": params.Number(&s.disconnectedMillis, 3_600_000),
		"heartbeat":                     params.Number(&heartbeatSeconds, 3600),
		"prefetch":                      params.Number(&s.Prefetch, topology.MaxPrefetch),
	})}
	faults = append(faults, s.readAuth(u, mechanism), s.readTLS(u, files))
	s.dial.Heartbeat = cmp.Or(time.Duration(heartbeatSeconds)*time.Second, defaultHeartbeat)
	s.dial.ConnectTimeout = cmp.Or(time.Duration(connectMillis)*time.Millisecond,
		max(connectBudget/time.Duration(max(len(s.dial.Addresses), 1)), minConnectTimeout))
	if opts.Prefetch < 0 || opts.Prefetch > topology.MaxPrefetch {
		faults = append(faults, fmt.Errorf("field Prefetch is %d, want 0 to %d", opts.Prefetch, topology.MaxPrefetch))
	}
	if len(s.dial.Addresses) == 0 {
		faults = append(faults, errors.New("the URL has no host"))
	}
	if len(s.dial.Vhost) > wire.MaxShortString {
		faults = append(faults, fmt.Errorf("the virtual host is %d bytes, the limit is %d", len(s.dial.Vhost), wire.MaxShortString))
	}
	s.dial.TLS, s.dial.ClientName, s.dial.Configure, s.dial.Logger = s.TLS, s.ClientName, s.Configure, s.Logger
	return s, errors.Join(faults...)
}

func (s *settings) readAuth(u transports.URL, mechanism string) error {
	if u.User == "" && u.Password == "" {
		u.User, u.Password = "guest", "guest"
	}
	switch strings.ToLower(mechanism) {
	case "", "plain":
		s.dial.Auth = &amqp.PlainAuth{Username: u.User, Password: u.Password}
	case "external":
		s.dial.Auth = &amqp.ExternalAuth{}
	default:
		return fmt.Errorf("URL parameter auth_mechanism is %q, want plain or external", mechanism)
	}
	return nil
}

func (s *settings) readTLS(u transports.URL, files params.TLSFiles) (err error) {
	if u.Scheme == "amqps" {
		s.TLS, err = files.Load(s.TLS)
	} else if s.TLS != nil || files.Given() {
		err = errors.New("TLS is configured, but an amqp:// URL is not encrypted: use amqps://")
	}
	return err
}
