package conn

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"strings"
	"time"

	amqp10 "github.com/Azure/go-amqp"
)

const (
	managementNode = "/management"

	// InspectTimeout bounds the wait for each answer. A resource alarm holds them all back.
	InspectTimeout = 5 * time.Second

	// inspectCredit is well above the most requests that are sent together. The
	// broker ends a session that has no credit for an answer.
	inspectCredit = 1024
)

// ManagementLink carries HTTP-like requests over an AMQP 1.0 connection of its own.
type ManagementLink struct {
	conn  *amqp10.Conn
	watch *creditWatch
	pairs []linkPair
	Close func()
}

// linkPair has a session to itself. The broker serves a session's requests one at a time.
type linkPair struct {
	requests *amqp10.Sender
	answers  *amqp10.Receiver
}

// Get returns the body of each answer. It divides the requests among so many sessions.
func (l *ManagementLink) Get(ctx context.Context, paths []string, sessions int) ([]any, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, l.Close)() // Send ignores its context while the broker holds the session back
	silence := time.AfterFunc(InspectTimeout, cancel)
	defer silence.Stop()
	for len(l.pairs) < sessions {
		if err := l.attach(ctx); err != nil {
			return nil, UnlessSilent(ctx, err)
		}
	}
	// If the connection ends under a write, go-amqp's Send can wait for ever, until its own sender is closed.
	pairs := l.pairs
	defer context.AfterFunc(ctx, func() {
		for _, pair := range pairs {
			_ = pair.requests.Close(ctx) // it does not wait, since ctx has ended
		}
	})()
	// All the requests are sent before the answers are read, which come in each session's order.
	for n, path := range paths {
		properties := &amqp10.MessageProperties{MessageID: uint64(n), To: &path, Subject: new("GET"), ReplyTo: new("$me")}
		if err := l.pairs[n%sessions].requests.Send(ctx, &amqp10.Message{Properties: properties, Value: amqp10.Null{}}, nil); err != nil {
			return nil, UnlessSilent(ctx, err)
		}
		silence.Reset(InspectTimeout)
	}
	bodies := make([]any, len(paths))
	for n, path := range paths {
		answer, err := l.pairs[n%sessions].answers.Receive(ctx, nil)
		if err != nil {
			return nil, UnlessSilent(ctx, err)
		}
		if p := answer.Properties; p == nil || p.Subject == nil || *p.Subject != "200" || p.CorrelationID != uint64(n) {
			return nil, fmt.Errorf("GET %s: %v", path, answer.Value)
		}
		bodies[n] = answer.Value
		silence.Reset(InspectTimeout)
	}
	return bodies, nil
}

// UnlessSilent blames the broker for a request that has timed out.
func UnlessSilent(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ErrNoReply
	}
	return err
}

// OpenManagementLink connects as the control connection did, and for no longer than that lasts.
func OpenManagementLink(ctx context.Context, c *Connection) (*ManagementLink, error) {
	config := c.Dialer.config("inspect")
	raw, err := dialTCP(ctx, c.Address, config.Dial)
	if err != nil {
		return nil, err
	}
	stream := raw
	if client := secured(raw, c.Address, config); client != nil {
		stream = client
	}
	options := &amqp10.ConnOptions{
		HostName: "vhost:" + config.Vhost, IdleTimeout: -1, // each request has a timeout
		Properties: map[string]any{"product": "Lanebus", "connection_name": config.Properties["connection_name"]},
	}
	for _, auth := range config.SASL {
		if fields := strings.SplitN(auth.Response(), "\x00", 3); auth.Mechanism() == "PLAIN" && len(fields) == 3 {
			options.SASLType = amqp10.SASLTypePlain(fields[1], fields[2])
			break
		} else if auth.Mechanism() == "EXTERNAL" {
			options.SASLType = amqp10.SASLTypeExternal("")
			break
		}
	}
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	watch := newCreditWatch(stream)
	conn, err := amqp10.NewConn(ctx, watch, options)
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	hangUp := func() {
		defer time.AfterFunc(GoodbyeTimeout, func() { _ = raw.Close() }).Stop()
		_ = conn.Close() // the socket is closed either way
	}
	life, end := context.WithCancel(c.Dialer.Life)
	link := &ManagementLink{conn: conn, watch: watch, Close: end}
	if err := c.Dialer.Spawn(func() {
		defer hangUp()
		defer end()
		select {
		case <-life.Done():
		case <-c.gone:
		}
	}); err != nil {
		hangUp()
		return link, err
	}
	return link, link.attach(ctx)
}

func (l *ManagementLink) attach(ctx context.Context) error {
	name := fmt.Sprint("lanebus-inspect-", len(l.pairs))
	var pair linkPair
	session, err := l.conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	paired, settled, first := map[string]any{"paired": true}, amqp10.SenderSettleModeSettled.Ptr(), amqp10.ReceiverSettleModeFirst.Ptr()
	pair.answers, err = session.NewReceiver(ctx, managementNode, &amqp10.ReceiverOptions{
		Name: name, Properties: paired, TargetAddress: managementNode, RequestedSenderSettleMode: settled, SettlementMode: first, Credit: inspectCredit,
	})
	if err != nil {
		return err
	}
	pair.requests, err = session.NewSender(ctx, managementNode, &amqp10.SenderOptions{
		Name: name, Properties: paired, SourceAddress: managementNode, SettlementMode: settled, RequestedReceiverSettleMode: first,
	})
	if err != nil {
		return err
	}
	select {
	case <-l.watch.granted:
		l.pairs = append(l.pairs, pair)
		return nil
	case <-l.conn.Done():
		return net.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// creditWatch sees each new session's first flow frame go out. A receiver grants its credit in
// the background, and on a busy machine a request could overtake it. go-amqp writes frame by frame.
type creditWatch struct {
	net.Conn
	sessions int // that have credit; only the connection's writer uses it
	granted  chan struct{}
}

func newCreditWatch(stream net.Conn) *creditWatch {
	return &creditWatch{Conn: stream, granted: make(chan struct{}, 1)}
}

func (w *creditWatch) Write(frame []byte) (int, error) {
	const channelAt, bodyAt, flow = 6, 8, "\x00\x53\x13"
	if len(frame) > bodyAt && bytes.HasPrefix(frame[bodyAt:], []byte(flow)) && int(binary.BigEndian.Uint16(frame[channelAt:])) == w.sessions {
		w.sessions++
		Signal(w.granted)
	}
	return w.Conn.Write(frame)
}
