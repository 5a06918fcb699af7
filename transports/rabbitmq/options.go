package rabbitmq

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

// Options configures [Open]. Nil and the zero value mean the defaults. Where
// the URL has a parameter for the same thing, the URL wins.
type Options struct {
	// TLS is the configuration for an amqps:// URL. Nil trusts the system's roots.
	TLS *tls.Config

	// ConnectionName is what operators see in the broker's list of connections,
	// followed by each connection's role. Empty means the program's name.
	ConnectionName string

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

const (
	defaultHeartbeat = 10 * time.Second
	maxPrefetch      = math.MaxUint16
	maxShortString   = math.MaxUint8

	// connectBudget is shared by the hosts, so that a dead cluster is reported as
	// soon as a dead node is.
	connectBudget     = 8 * time.Second
	minConnectTimeout = time.Second
)

// The names are those of RabbitMQ's URI specification, where it has one.
var urlParams = []string{
	"auth_mechanism", "cacertfile", "certfile", "connection_name", "connection_timeout",
	"declare", "heartbeat", "keyfile", "prefetch", "server_name_indication",
}

// settings are the options and the URL, merged and checked.
type settings struct {
	Options
	addresses      []string
	vhost          string
	auth           amqp.Authentication
	heartbeat      time.Duration
	connectTimeout time.Duration // for each host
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
	s := settings{Options: opts, addresses: u.Addresses(port), vhost: cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")}
	s.Logger = cmp.Or(s.Logger, slog.Default())
	s.ConnectionName = cmp.Or(u.Params["connection_name"], s.ConnectionName, filepath.Base(os.Args[0]))

	faults := []error{u.CheckParams(urlParams...), s.readAuth(u), s.readTLS(u)}
	number := func(name string, limit, otherwise int) int {
		text, given := u.Params[name]
		if !given {
			return otherwise
		}
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 || n > limit {
			faults = append(faults, fmt.Errorf("URL parameter %s is %q, want a whole number from 1 to %d", name, text, limit))
		}
		return n
	}
	s.Prefetch = number("prefetch", maxPrefetch, s.Prefetch)
	s.heartbeat = cmp.Or(time.Duration(number("heartbeat", 3600, 0))*time.Second, defaultHeartbeat)
	s.connectTimeout = cmp.Or(time.Duration(number("connection_timeout", 3_600_000, 0))*time.Millisecond,
		max(connectBudget/time.Duration(max(len(s.addresses), 1)), minConnectTimeout))
	if text, given := u.Params["declare"]; given {
		declare, err := strconv.ParseBool(text)
		if err != nil {
			faults = append(faults, fmt.Errorf("URL parameter declare is %q, want true or false", text))
		}
		s.NoDeclare = !declare
	}
	if opts.Prefetch < 0 || opts.Prefetch > maxPrefetch {
		faults = append(faults, fmt.Errorf("field Prefetch is %d, want 0 to %d", opts.Prefetch, maxPrefetch))
	}
	if len(s.addresses) == 0 {
		faults = append(faults, errors.New("the URL has no host"))
	}
	if len(s.vhost) > maxShortString {
		faults = append(faults, fmt.Errorf("the virtual host is %d bytes, the limit is %d", len(s.vhost), maxShortString))
	}
	return s, errors.Join(faults...)
}

func (s *settings) readAuth(u transports.URL) error {
	if u.User == "" && u.Password == "" {
		u.User, u.Password = "guest", "guest"
	}
	switch mechanism := u.Params["auth_mechanism"]; strings.ToLower(mechanism) {
	case "", "plain":
		s.auth = &amqp.PlainAuth{Username: u.User, Password: u.Password}
	case "external":
		s.auth = &amqp.ExternalAuth{}
	default:
		return fmt.Errorf("URL parameter auth_mechanism is %q, want plain or external", mechanism)
	}
	return nil
}

func (s *settings) readTLS(u transports.URL) error {
	ca, cert, key, name := u.Params["cacertfile"], u.Params["certfile"], u.Params["keyfile"], u.Params["server_name_indication"]
	if u.Scheme != "amqps" {
		if s.TLS != nil || ca+cert+key+name != "" {
			return errors.New("TLS is configured, but an amqp:// URL is not encrypted: use amqps://")
		}
		return nil
	}
	s.TLS = cmp.Or(s.TLS.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
	s.TLS.ServerName = cmp.Or(name, s.TLS.ServerName)
	if ca != "" {
		pem, err := os.ReadFile(ca)
		if err != nil {
			return fmt.Errorf("URL parameter cacertfile: %w", err)
		}
		s.TLS.RootCAs = x509.NewCertPool()
		if !s.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("URL parameter cacertfile: %q holds no PEM certificate", ca)
		}
	}
	if cert == "" && key == "" {
		return nil
	}
	if cert == "" || key == "" {
		return errors.New("URL parameters certfile and keyfile go together, and one is missing")
	}
	// Certificates are renewed while programs run, so each handshake reads them.
	load := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("URL parameters certfile and keyfile: %w", err)
		}
		return &pair, nil
	}
	s.TLS.GetClientCertificate = load
	_, err := load(nil)
	return err
}
