package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka"
)

// These need settings that the shared broker lacks, and do not disturb each other.
func TestSecureBroker(t *testing.T) {
	t.Parallel()
	broker := servers.Kafka(t, &servers.Options{Secure: true, Config: []string{"connections.max.reauth.ms=3000", "offset.metadata.max.bytes=8192"}})
	for name, test := range map[string]func(*testing.T, *servers.KafkaCluster){
		"LockedDown":                          testLockedDown,
		"FetchingGoesOnWhileLoginsAreRenewed": testFetchingGoesOnWhileLoginsAreRenewed,
		"WindowFollowsItsLimitOnMetadata":     testWindowFollowsTheBrokersLimitOnMetadata,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, broker)
		})
	}
}

func testLockedDown(t *testing.T, broker *servers.KafkaCluster) {
	certs := broker.Certificates
	ca := "cacertfile=" + certs.CAFile
	login := func(user, password, hosts, params string) string {
		return fmt.Sprintf("kafka://%s:%s@%s?%s", user, password, hosts, params)
	}
	token := func(user string) func(context.Context) (string, error) {
		return func(context.Context) (string, error) { return servers.BearerToken(user), nil }
	}

	for name, j := range map[string]joining{
		"certificate-url":     {url: fmt.Sprintf("kafka://%s?%s&certfile=%s&keyfile=%s", broker.TLSHosts, ca, certs.CertFile, certs.KeyFile)},
		"certificate-options": {url: "kafka://" + broker.TLSHosts, transport: &kafka.Options{TLS: certs.ClientTLS()}},
		"plain":               {url: login(servers.User, servers.Password, broker.SASLHosts, ca)},
		"scram-256":           {url: login(servers.User, servers.Password, broker.PlainSASLHosts, "auth_mechanism=scram-sha-256")},
		"scram-512-options": {url: "kafka://" + broker.SASLHosts, transport: &kafka.Options{
			TLS: certs.ClientTLS(), User: servers.User, Password: servers.Password, AuthMechanism: "SCRAM-SHA-512",
		}},
		"oauth": {url: "kafka://" + broker.SASLHosts + "?" + ca, transport: &kafka.Options{OAuthToken: token(servers.User)}},
	} {
		t.Run("works/"+name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, broker.URL, name, 1)
			m := r.join(j)
			r.must(r.topic.Publish(t.Context(), m.Bus, []byte("hello")))
			m.expect("hello")
		})
	}

	strangers, err := servers.NewCertificates(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	const wrong, failed = "wr0ng-pass", "authentication failed"
	for name, c := range map[string]struct {
		url, mention string
		opts         *kafka.Options
	}{
		"plain password":  {url: login(servers.User, wrong, broker.SASLHosts, ca), mention: failed},
		"scram password":  {url: login(servers.User, wrong, broker.PlainSASLHosts, "auth_mechanism=scram-sha-512"), mention: failed},
		"no SASL there":   {url: login(servers.User, wrong, servers.KafkaHosts(broker.URL), ""), mention: failed},
		"another CA":      {url: "kafka://" + broker.TLSHosts + "?cacertfile=" + strangers.CAFile, mention: "TLS certificates"},
		"no certificate":  {url: "kafka://" + broker.TLSHosts + "?" + ca, mention: "TLS"},
		"TLS forgotten":   {url: "kafka://" + broker.TLSHosts, mention: "TLS or SASL"},
		"SASL forgotten":  {url: "kafka://" + broker.PlainSASLHosts, mention: "TLS or SASL"},
		"TLS not offered": {url: broker.URL + "?tls=true", mention: "TLS or SASL"},
		"bad token": {url: "kafka://" + broker.PlainSASLHosts, mention: failed, opts: &kafka.Options{
			OAuthToken: func(context.Context) (string, error) { return wrong, nil },
		}},
		"no token": {url: "kafka://" + broker.PlainSASLHosts, mention: "the issuer is down", opts: &kafka.Options{
			OAuthToken: func(context.Context) (string, error) { return "", errors.New("the issuer is down") },
		}},
	} {
		t.Run("refuses/"+name, func(t *testing.T) {
			t.Parallel()
			_, err := kafka.Open(t.Context(), c.url, c.opts)
			(&rig{T: t}).wantError(err, nil, c.mention)
			if errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), wrong) || strings.Contains(err.Error(), "\n") {
				t.Errorf("it waited, shows the password, or takes several lines: %v", err)
			}
		})
	}

	t.Run("read and write rights are enough without declaring", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, broker.URL, "narrow", 2)
		r.topic.Compact, r.sub.Config.Compact = true, true
		narrow := login(servers.NarrowUser, servers.Password, broker.PlainSASLHosts, "auth_mechanism=scram-sha-256")
		err := r.open(narrow, nil).Publish(t.Context(), r.messages("a"))
		if r.wantError(err, sarama.ErrTopicAuthorizationFailed, "create topic"); errors.Is(err, transports.ErrInvalid) {
			t.Errorf("a right can be granted, but its lack is called invalid: %v", err)
		}
		full, limited := r.transport, r.open(narrow+"&declare=false", nil)
		r.wantError(limited.Declare(t.Context(), r.sub), transports.ErrNotFound, "lanebus declare")
		r.must(full.Declare(t.Context(), r.sub))

		r.transport = limited
		m := r.join(joining{url: narrow + "&declare=false"})
		r.publish("a")
		r.bury("b")
		r.walk(all(transports.Redrive))
		m.expect("a", "b")
		r.wantListed()
		r.awaitWaiting(0)
		m.awaitHealth("")
	})
}

func TestOperatorsSeeTheClientName(t *testing.T) {
	r := shared(t, 1)
	r.join(joining{url: r.url + "?client_name=billing-7"}).awaitOwning(1)
	res, err := (&kmsg.DescribeGroupsRequest{Groups: []string{r.sub.Group()}}).RequestWith(t.Context(), r.peer)
	r.must(err)
	if members := res.Groups[0].Members; len(members) != 1 || members[0].ClientID != "billing-7" {
		t.Errorf("the members are %+v", members)
	}
}

func TestSilentBrokerIsOneLineAndIsPassedOver(t *testing.T) {
	r := shared(t, 1)
	link := proxy.New(t, r.url)
	link.BlackHole()
	silent := servers.KafkaHosts(link.URL)
	_, err := kafka.Open(t.Context(), link.URL, nil)
	if r.wantError(err, nil, "no broker answers", silent); strings.Contains(err.Error(), "\n") {
		t.Errorf("it takes several lines: %v", err)
	}
	r.must(r.open("kafka://"+silent+","+servers.KafkaHosts(r.url), nil).Publish(t.Context(), r.messages("a")))
}
