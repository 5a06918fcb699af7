package rabbitmq

import (
	"slices"
	"strings"
	"testing"
	"time"

	watermillamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/topology"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/wire"
)

var _ Marshaler = watermillamqp.Marshaler(nil)

func settingsOf(url string, opts Options) (settings, error) {
	u, err := transports.ParseURL(url)
	if err != nil {
		return settings{}, err
	}
	return newSettings(u, opts)
}

func TestURLOverridesTheOptions(t *testing.T) {
	s, err := settingsOf("amqps://a,b:1/%2Fshop?prefetch=9&declare=true&heartbeat=3&client_name=url",
		Options{Prefetch: 1, NoDeclare: true, ClientName: "options"})
	if err != nil || !slices.Equal(s.dial.Addresses, []string{"a:5671", "b:1"}) || s.dial.Vhost != "/shop" || s.TLS == nil ||
		s.Prefetch != 9 || s.NoDeclare || s.dial.Heartbeat != 3*time.Second || s.dial.ConnectTimeout != 4*time.Second || s.ClientName != "url" {
		t.Errorf("got %+v (%v)", s, err)
	}
	for _, url := range []string{"amqp://h", "amqp://h/", "amqp://h/%2f"} {
		if s, err := settingsOf(url, Options{}); err != nil || s.dial.Vhost != "/" || s.TLS != nil || s.dial.Addresses[0] != "h:5672" {
			t.Errorf("%s: got %+v (%v)", url, s, err)
		}
	}
}

var badURLs = map[string][]string{
	"kafka://h":          {"amqp or amqps"},
	"amqp:///vhost":      {"no host"},
	"amqp://h?prefech=1": {`"prefech"`, "prefetch"},
	"amqp://h?prefetch=65536&heartbeat=10s&declare=no":       {"1 to 65535", `heartbeat is "10s"`, "true or false"},
	"amqp://h?auth_mechanism=kerberos":                       {"plain or external"},
	"amqp://h?cacertfile=ca.pem":                             {"use amqps://"},
	"amqps://h?cacertfile=testdata/wire-v1.json":             {"no PEM certificate"},
	"amqps://h?certfile=only.pem":                            {"go together"},
	"amqps://h?certfile=absent.pem&keyfile=absent.pem":       {"absent.pem"},
	"amqp://h/" + strings.Repeat("v", wire.MaxShortString+1): {"virtual host is 256 bytes"},
}

func TestBadURLNamesEveryFault(t *testing.T) {
	for url, texts := range badURLs {
		_, err := settingsOf(url, Options{})
		for _, text := range texts {
			if err == nil || !strings.Contains(err.Error(), text) {
				t.Errorf("%s: got %v, want %q", url, err, text)
			}
		}
	}
}

func FuzzURL(f *testing.F) {
	for url := range badURLs {
		_, rest, _ := strings.Cut(url, "://")
		f.Add(rest)
	}
	f.Add("a:1,[::1]/v?prefetch=1&connection_timeout=1&declare=0")
	f.Fuzz(func(t *testing.T, rest string) {
		const password = "pa55-w0rd"
		s, err := settingsOf("amqp://user:"+password+"@"+rest, Options{}) // amqp:// opens no file
		switch {
		case err != nil && strings.Contains(err.Error(), password) && !strings.Contains(rest, password):
			t.Fatalf("the error shows the password: %v", err)
		case err == nil && (len(s.dial.Addresses) == 0 || s.dial.Vhost == "" || s.Prefetch < 0 || s.Prefetch > topology.MaxPrefetch || s.dial.Heartbeat <= 0 || s.dial.ConnectTimeout <= 0):
			t.Fatalf("accepted as %+v", s)
		}
	})
}
