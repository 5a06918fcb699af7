package proxy_test

import (
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echo returns a proxy in front of a server that answers with what it is sent.
func echo(t *testing.T) *proxy.Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			})
		}
	})
	t.Cleanup(func() { listener.Close(); running.Wait() })
	return proxy.New(t, "echo://"+listener.Addr().String())
}

func dial(t *testing.T, p *proxy.Proxy) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.URL, "echo://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func receive(conn net.Conn, patience time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	_, err := conn.Read(make([]byte, 1))
	return err
}

func roundTrip(conn net.Conn, patience time.Duration) error {
	if _, err := conn.Write([]byte("x")); err != nil {
		return err
	}
	return receive(conn, patience)
}

func wantAnswer(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("got %v, want an answer", err)
	}
}

func wantClosed(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want a closed connection", err)
	}
}

func wantSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	if err := roundTrip(conn, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want silence", err)
	}
}

func TestCutAndRefuse(t *testing.T) {
	p := echo(t)
	conn := dial(t, p)
	wantAnswer(t, roundTrip(conn, time.Minute))
	p.Cut()
	wantClosed(t, roundTrip(conn, time.Minute))
	wantAnswer(t, roundTrip(dial(t, p), time.Minute))
	p.Refuse()
	wantClosed(t, roundTrip(dial(t, p), time.Minute))
	p.Heal()
	wantAnswer(t, roundTrip(dial(t, p), time.Minute))
}

func TestABlackHoleHoldsBytesUntilItHeals(t *testing.T) {
	p := echo(t)
	conn := dial(t, p)
	p.BlackHole()
	wantSilence(t, conn)
	if p.Sent() != 0 {
		t.Errorf("%d bytes passed", p.Sent())
	}
	p.Heal()
	wantAnswer(t, receive(conn, time.Minute))
}

func TestDroppedRepliesStillReachTheServer(t *testing.T) {
	p := echo(t)
	conn := dial(t, p)
	p.DropReplies()
	wantSilence(t, conn)
	testenv.Eventually(t, "the server's answer", func() error {
		if p.Received() == 0 {
			return errors.New("none yet")
		}
		return nil
	})
	p.Heal()
	wantClosed(t, receive(conn, time.Minute))
}

func TestADelayEndsWhenItHeals(t *testing.T) {
	p := echo(t)
	conn := dial(t, p)
	p.Delay(time.Hour)
	wantSilence(t, conn)
	p.Heal()
	wantAnswer(t, receive(conn, time.Minute))
}

func TestTheURLKeepsAllButItsHosts(t *testing.T) {
	front := strings.TrimPrefix(echo(t).URL, "echo://")
	got := proxy.New(t, "amqp://user:secret@"+front+"/vhost?heartbeat=1").URL
	if !strings.HasPrefix(got, "amqp://user:secret@127.0.0.1:") || !strings.HasSuffix(got, "/vhost?heartbeat=1") || strings.Contains(got, front) {
		t.Errorf("got %s", got)
	}
}

func TestKafkaAdvertisesOnlyTheProxy(t *testing.T) {
	direct := testenv.Kafka(t)
	p := proxy.New(t, direct)
	check := func(what, host string, port int32) {
		if address := net.JoinHostPort(host, strconv.Itoa(int(port))); port <= 0 || strings.Contains(direct, address) {
			t.Errorf("%s is at %s, which is not the proxy", what, address)
		}
	}
	err := servers.WithKafka(p.URL, func(client *kgo.Client) error {
		metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), client)
		if err != nil {
			return err
		}
		check("the broker", metadata.Brokers[0].Host, metadata.Brokers[0].Port)
		find := kmsg.NewPtrFindCoordinatorRequest()
		find.CoordinatorKey = testenv.Name(t)
		found, err := find.RequestWith(t.Context(), client)
		if err != nil {
			return err
		}
		check("the coordinator", found.Host, found.Port)
		_, err = kmsg.NewPtrApiVersionsRequest().RequestWith(t.Context(), client.Broker(int(found.NodeID)))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
