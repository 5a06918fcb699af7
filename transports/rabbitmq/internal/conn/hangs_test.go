package conn

import (
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A class and a method.
const (
	connectionStart, connectionStartOK = "\x00\x0a\x00\x0a", "\x00\x0a\x00\x0b"
	connectionTune                     = "\x00\x0a\x00\x1e"
	connectionOpen, connectionOpenOK   = "\x00\x0a\x00\x28", "\x00\x0a\x00\x29"
	channelOpen, channelOpenOK         = "\x00\x14\x00\x0a", "\x00\x14\x00\x0b"
	basicQos, basicQosOK               = "\x00\x3c\x00\x0a", "\x00\x3c\x00\x0b"
)

// scriptedLink connects to a broker in memory, which opens channels, gives basic.qos
// these answers, and ignores all else. No heartbeat is due while a test lasts.
func scriptedLink(t *testing.T, toQos ...string) *Link {
	answers := map[string][]string{
		connectionStartOK: {connectionTune + strings.Repeat("\x00", 8)},
		connectionOpen:    {connectionOpenOK + "\x00"},
		channelOpen:       {channelOpenOK + "\x00\x00\x00\x00"},
		basicQos:          toQos,
	}
	serve := func(peer net.Conn) {
		say := func(channel []byte, method string) {
			size := binary.BigEndian.AppendUint32(nil, uint32(len(method)))
			_, _ = peer.Write(slices.Concat([]byte{frameMethod}, channel, size, []byte(method), []byte{frameEnd}))
		}
		_, _ = io.ReadFull(peer, make([]byte, len("AMQP0091")))
		say([]byte{0, 0}, connectionStart+"\x00\x09\x00\x00\x00\x00\x00\x00\x00\x05PLAIN\x00\x00\x00\x05en_US")
		for head := make([]byte, frameHead); ; {
			if _, err := io.ReadFull(peer, head); err != nil {
				return
			}
			rest := make([]byte, frameSize(head)-frameHead)
			_, _ = io.ReadFull(peer, rest)
			for _, answer := range answers[string(rest[:min(4, len(rest))])] {
				say(head[1:3], answer)
			}
		}
	}
	d := NewDialer(Settings{
		Addresses: []string{"memory:1"}, Auth: &amqp.PlainAuth{}, Heartbeat: 10 * time.Hour, ConnectTimeout: time.Second, Logger: slog.New(slog.DiscardHandler),
		Configure: func(c *amqp.Config) {
			c.Dial = func(string, string) (net.Conn, error) {
				own, peer := net.Pipe()
				go serve(peer)
				return own, nil
			}
		},
	})
	t.Cleanup(d.Close)
	return &Link{Dialer: d}
}

func TestAnAnswerThatNobodyAwaitsEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := scriptedLink(t, basicQosOK, basicQosOK)
		if err := l.Look((*Session).RoundTrip); err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		err := l.Do(t.Context(), (*Session).RoundTrip) // on another channel
		if took := time.Since(began); err == nil || !strings.Contains(err.Error(), errStuckReader.Error()) || took > 2*readerPatience {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

func TestARequestThatIsNeverAnsweredEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := scriptedLink(t), time.Now()
		for _, err := range []error{l.Look((*Session).RoundTrip), l.Do(t.Context(), (*Session).RoundTrip)} {
			if !errors.Is(err, ErrNoReply) {
				t.Errorf("got %v, want no reply", err)
			}
		}
		if took := time.Since(began); took != 2*unansweredTimeout {
			t.Errorf("two requests took %v", took)
		}
	})
}

func TestAConnectionThatIsSlowIdleOrPausedIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *Connection
		err := scriptedLink(t, basicQosOK).Look(func(s *Session) (err error) {
			c = s.Conn
			for range 3 {
				time.AfterFunc(unansweredTimeout-time.Second, c.Socket.Pause())
				err = errors.Join(err, s.RoundTrip())
			}
			return err
		})
		if time.Sleep(2 * unansweredTimeout); err != nil || !c.Alive() {
			t.Errorf("alive: %t, after %v", c.Alive(), err)
		}
	})
}
