package servers_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPostgresSurvivesAKillAndAFreeze(t *testing.T) {
	pg := servers.Postgres(t, &servers.Options{Config: []string{"max_connections = 37"}})
	psql := func(statement string) string {
		output, err := servers.Output(servers.PostgresTool(t.Context(), "psql", "-XAtq", "-c", statement, pg.URL))
		must(t, err)
		return strings.TrimSpace(output)
	}
	psql("CREATE TABLE kept AS SELECT current_setting('max_connections') AS value")
	pg.Kill()
	if servers.PingPostgres(t.Context(), pg.URL) == nil {
		t.Fatal("a killed server answers")
	}
	must(t, pg.Start(t.Context()))
	if got := psql("SELECT value FROM kept"); got != "37" {
		t.Errorf("got %q, want the configured 37", got)
	}

	conn, err := pgx.Connect(t.Context(), pg.URL)
	must(t, err)
	defer conn.Close(t.Context())
	pg.Freeze()
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if conn.Ping(brief) == nil {
		t.Error("the backend of a frozen server answers")
	}
	pg.Thaw()
	must(t, servers.PingPostgres(t.Context(), servers.PgBouncer(t, pg.URL, nil).URL))
}

func TestSecureRabbitMQDemandsCertificatesAndRights(t *testing.T) {
	r := servers.RabbitMQ(t, &servers.Options{Secure: true})
	url := "amqps://" + servers.NarrowUser + ":" + servers.Password + "@" + r.TLSHosts
	anonymous := r.Certificates.ClientTLS()
	anonymous.Certificates = nil
	if conn, err := amqp.DialTLS(url, anonymous); err == nil {
		conn.Close()
		t.Error("connected without a client certificate")
	}
	external, err := amqp.DialTLS_ExternalAuth("amqps://"+r.TLSHosts, r.Certificates.ClientTLS())
	must(t, err)
	external.Close()
	conn, err := amqp.DialTLS(url, r.Certificates.ClientTLS())
	must(t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	must(t, err)
	if _, err := channel.QueueDeclare("q", true, false, false, false, nil); err == nil {
		t.Error("the narrow user declared a queue")
	}
	if users := servers.Rabbitmqctl(t, r.URL, "list_users"); !strings.Contains(users, servers.NarrowUser) {
		t.Errorf("rabbitmqctl lists %q", users)
	}
}

func TestSecureKafkaTakesEachMechanismAndLimitsRights(t *testing.T) {
	k := servers.Kafka(t, &servers.Options{Secure: true})
	createTopic := func(hosts, topic string, opts ...kgo.Opt) error {
		client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(hosts), kgo.RequestRetries(0))...)
		must(t, err)
		defer client.Close()
		request := kmsg.NewPtrCreateTopicsRequest()
		request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}}
		created, err := request.RequestWith(t.Context(), client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(created.Topics[0].ErrorCode)
	}
	overTLS := kgo.DialTLSConfig(k.Certificates.ClientTLS())
	account := scram.Auth{User: servers.User, Pass: servers.Password}
	must(t, createTopic(k.TLSHosts, "certificate", overTLS))
	must(t, createTopic(k.SASLHosts, "scram256", overTLS, kgo.SASL(account.AsSha256Mechanism())))
	must(t, createTopic(k.PlainSASLHosts, "scram512", kgo.SASL(account.AsSha512Mechanism())))
	must(t, createTopic(k.SASLHosts, "plain", overTLS, kgo.SASL(plain.Auth{User: servers.User, Pass: servers.Password}.AsMechanism())))
	must(t, createTopic(k.SASLHosts, "bearer", overTLS, kgo.SASL(oauth.Auth{Token: servers.BearerToken(servers.User)}.AsMechanism())))
	account.User = servers.NarrowUser
	if err := createTopic(k.PlainSASLHosts, "narrow", kgo.SASL(account.AsSha512Mechanism())); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("the narrow user got %v", err)
	}
}

func TestKillReachesGrandchildren(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	command := exec.Command("sh", "-c", "sleep 600 & echo; wait")
	command.Stdout = writer
	process, err := servers.Spawn(command)
	writer.Close()
	must(t, err)
	_, err = reader.Read(make([]byte, 1))
	must(t, err)
	process.Kill()
	// The pipe ends only when no process holds it.
	must(t, reader.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(reader)
	must(t, err)
}
