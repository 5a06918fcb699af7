package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// dialer makes a transport's connections, and owns them and their goroutines.
type dialer struct {
	settings
	preferred atomic.Int32 // the host to try first

	life context.Context //nolint:containedctx // ends at Close
	end  context.CancelFunc

	mu      sync.Mutex // orders spawn and close
	running sync.WaitGroup
}

func newDialer(s settings) *dialer {
	d := &dialer{settings: s}
	d.life, d.end = context.WithCancel(context.Background())
	return d
}

// spawn runs f in a goroutine that close waits for, unless it is too late.
func (d *dialer) spawn(f func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() != nil {
		return errClosed
	}
	d.running.Go(f)
	return nil
}

func (d *dialer) close() {
	d.mu.Lock()
	d.end()
	d.mu.Unlock()
	d.running.Wait()
}

// dial tries each host once, beginning with the one that last answered.
func (d *dialer) dial(ctx context.Context, role string) (*connection, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.life, cancel)()

	var faults []string
	var last error
	first := int(d.preferred.Load())
	for i := range d.addresses {
		if last != nil {
			faults = append(faults, last.Error()+"; ")
		}
		host := (first + i) % len(d.addresses)
		c, err := d.dialHost(ctx, d.addresses[host], role)
		switch code := reply(err).Code; {
		case err == nil:
			d.preferred.Store(int32(host))
			return c, nil
		case d.life.Err() != nil:
			return nil, errClosed
		case code == amqp.AccessRefused:
			return nil, fmt.Errorf("%s refused the credentials: check the user and the password (%w)", d.addresses[host], err)
		case code == amqp.NotAllowed:
			return nil, fmt.Errorf("%s refused access to virtual host %q (%w)", d.addresses[host], d.vhost, err)
		}
		// A caller with a short deadline must not meet the same silent host each time.
		d.preferred.CompareAndSwap(int32(host), int32((host+1)%len(d.addresses)))
		last = fmt.Errorf("%s: %w", d.addresses[host], cmp.Or(ctx.Err(), err))
		if ctx.Err() != nil {
			break
		}
	}
	return nil, fmt.Errorf("cannot reach the broker: %s%w", strings.Join(faults, ""), last)
}

const handshakeBroke = "the AMQP handshake broke off (check the port, and amqp:// against amqps://): %w"

func (d *dialer) dialHost(ctx context.Context, address, role string) (*connection, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, d.connectTimeout, fmt.Errorf("no answer in %v", d.connectTimeout))
	defer cancel()
	config := d.config(role)
	sock, err := openSocket(ctx, address, config)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	if err := d.spawn(sock.flush); err != nil {
		sock.fail(err)
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { sock.fail(context.Cause(ctx)) })
	client, err := amqp.Open(sock, config)
	if !stop() {
		err = context.Cause(ctx)
	} else if broken := context.Cause(sock.life); err != nil && broken != nil && reply(err).Code == 0 {
		// The client blames the credentials for any connection that breaks here.
		err = fmt.Errorf(handshakeBroke, broken)
	} else if unread, ok := errors.AsType[*amqp.Error](err); ok && unread.Code == amqp.FrameError {
		// Another protocol's answer, such as a TLS alert, may be read before the hang-up.
		err = fmt.Errorf(handshakeBroke, err)
	}
	if err != nil {
		sock.fail(err)
		return nil, err
	}
	sock.silence.Store(int64(2 * client.Config.Heartbeat))
	_ = sock.raw.SetReadDeadline(time.Now().Add(2 * max(client.Config.Heartbeat, d.heartbeat))) // for the read under way
	return newConnection(d, client, sock, address, role)
}

func (d *dialer) config(role string) amqp.Config {
	config := amqp.Config{
		SASL: []amqp.Authentication{d.auth}, Vhost: d.vhost, Heartbeat: d.heartbeat, Locale: "en_US",
		TLSClientConfig: d.TLS.Clone(), Properties: amqp.NewConnectionProperties(),
	}
	if plain, ok := d.auth.(*amqp.PlainAuth); ok {
		config.SASL[0] = new(*plain) // the hook may change it
	}
	config.Properties["product"] = "Lanebus"
	config.Properties.SetClientConnectionName(d.ClientName + " " + role)
	if d.Configure != nil {
		d.Configure(&config)
	}
	config.Recovery = nil

	// The client writes to the table, which the hook may share between connections.
	properties := amqp.Table{"product": "Lanebus"}
	for name, value := range config.Properties {
		properties[name] = value
	}
	mechanisms := make([]amqp.Authentication, len(config.SASL))
	for i, auth := range config.SASL {
		mechanisms[i] = promptRefusal{auth, properties}
	}
	config.Properties, config.SASL = properties, mechanisms
	return config
}

// promptRefusal asks the broker to say when it refuses a login. Otherwise it
// hangs up after three silent seconds. The client overwrites the capabilities
// that it is given, and calls Response between that and sending them.
type promptRefusal struct {
	amqp.Authentication
	properties amqp.Table
}

func (a promptRefusal) Response() string {
	if capabilities, ok := a.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return a.Authentication.Response()
}

func openSocket(ctx context.Context, address string, config amqp.Config) (*socket, error) {
	raw, err := dialTCP(ctx, address, config.Dial)
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err // the caller names the address
	}
	if err != nil {
		return nil, err
	}
	var stream io.ReadWriter = raw
	if secure := config.TLSClientConfig.Clone(); secure != nil {
		host, _, _ := net.SplitHostPort(address)
		secure.ServerName = cmp.Or(secure.ServerName, host)
		client := tls.Client(raw, secure)
		if err := client.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		stream = client
	}
	return newSocket(raw, stream), nil
}

func dialTCP(ctx context.Context, address string, custom func(network, address string) (net.Conn, error)) (net.Conn, error) {
	if custom == nil {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	conn, err := custom("tcp", address)
	if err == nil {
		_ = conn.SetDeadline(time.Time{}) // amqp.DefaultDial leaves one for the handshake
	}
	return conn, err
}
