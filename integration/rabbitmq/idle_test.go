package rabbitmq_test

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

type meteredConn struct {
	net.Conn
	sent *atomic.Int64
}

func (c meteredConn) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func TestIdleSubscriptionAsksTheBrokerLittle(t *testing.T) {
	t.Parallel()
	var sent atomic.Int64
	transport := connect(t, testenv.RabbitMQ(t), &rabbitmq.Options{Configure: func(c *amqp.Config) {
		c.Dial = func(network, address string) (net.Conn, error) {
			conn, err := net.DialTimeout(network, address, patience)
			return meteredConn{conn, &sent}, err
		}
	}})
	m, _ := collect(t, transport, testenv.Name(t), nil)
	before, began := sent.Load(), time.Now()
	time.Sleep(12 * time.Second) // the idleness under test: long enough to check everything once
	rate := float64(sent.Load()-before) / time.Since(began).Seconds()
	if t.Logf("it sent %.0f bytes a second", rate); rate > 4096 {
		t.Error("want at most 4096")
	}
	wantGaps(t, m, 0)
}
