package rabbitmq_test

import (
	"context"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

func parse(t testing.TB, text string) *url.URL {
	t.Helper()
	u, err := url.Parse(text)
	must(t, err)
	return u
}

// openError returns why Open fails, having checked that it is one line with no password.
func openError(t testing.TB, address string, opts *rabbitmq.Options) error {
	t.Helper()
	transport, err := rabbitmq.Open(t.Context(), address, opts)
	if err == nil {
		transport.Close()
		t.Fatal("it connected")
	}
	if u, _ := transports.ParseURL(address); strings.Contains(err.Error(), "\n") || u.Password != "" && strings.Contains(err.Error(), u.Password) {
		t.Errorf("the error is %q", err)
	}
	return err
}

func TestRefusedLoginSaysWhy(t *testing.T) {
	t.Parallel()
	u := parse(t, testenv.RabbitMQ(t))
	elsewhere := *u
	elsewhere.Path = "/no-such-vhost"
	wantError(t, openError(t, elsewhere.String(), nil), nil, "virtual host", "no-such-vhost")

	// The broker's own words show that it answered, where by default it hangs up later.
	u.User = url.UserPassword(u.User.Username(), "wr0ng-secret")
	wantError(t, openError(t, u.String(), nil), nil, "refused the credentials", "ACCESS_REFUSED")
}

func TestUnreachableBrokerIsOneLineThatNamesEachHost(t *testing.T) {
	t.Parallel()
	address := testenv.RabbitMQ(t)
	silent, hangingUp := proxy.New(t, address), proxy.New(t, address)
	silent.BlackHole()
	hangingUp.Refuse()
	first, second := parse(t, silent.URL).Host, parse(t, hangingUp.URL).Host
	err := openError(t, strings.Replace(silent.URL, first, first+","+second, 1), nil)
	wantError(t, err, nil, "cannot reach the broker", first+": no answer in 4s", second+": the AMQP handshake broke off")
}

func TestFailsOverToTheNextHost(t *testing.T) {
	t.Parallel()
	address := testenv.RabbitMQ(t)
	first, second := proxy.New(t, address), proxy.New(t, address)
	host := parse(t, first.URL).Host
	both := strings.Replace(first.URL, host, host+","+parse(t, second.URL).Host, 1)
	tr := newTraffic(t, 2)
	tr.join(t, both)
	stop := tr.flow(t, both)
	tr.advance(t, 500)
	first.Refuse()
	tr.advance(t, 1000)
	first.Heal()
	second.Refuse()
	tr.advance(t, 1000)
	stop()
	tr.verify(t, checker.Rules{})
}

func TestSilentBrokerIsNoticedAndReplaced(t *testing.T) {
	t.Parallel()
	network := proxy.New(t, testenv.RabbitMQ(t))
	transport := connect(t, network.URL+"?heartbeat=2", nil)
	must(t, transport.Ping(t.Context()))
	network.BlackHole()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	wantError(t, transport.Ping(ctx), nil, "lost the connection", "timeout")
	network.Heal()
	must(t, transport.Ping(t.Context()))
	must(t, transport.Close())
	wantError(t, transport.Ping(t.Context()), transports.ErrClosed)
}

func TestHookSuppliesCredentialsAndADialer(t *testing.T) {
	t.Parallel()
	u := parse(t, testenv.RabbitMQ(t))
	password, _ := u.User.Password()
	auth := &amqp.PlainAuth{Username: u.User.Username(), Password: password}
	u.User = url.UserPassword("nobody", "nothing")
	var dials atomic.Int32
	transport := connect(t, u.String(), &rabbitmq.Options{Configure: func(c *amqp.Config) {
		c.SASL = []amqp.Authentication{auth}
		c.Dial = func(network, address string) (net.Conn, error) {
			dials.Add(1)
			return amqp.DefaultDial(patience)(network, address)
		}
	}})
	declared(t, transport, 1)
	if n := dials.Load(); n != 2 {
		t.Errorf("the hook's dialer made %d connections, want one to publish and one to declare", n)
	}
}
