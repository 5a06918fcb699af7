package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq"
)

const maxMessageSize = 600_000

// TestOnAPrivateBroker shares one node between the tests that secure, alarm, kill or limit it.
func TestOnAPrivateBroker(t *testing.T) {
	t.Parallel()
	broker := servers.RabbitMQ(t, &servers.Options{Secure: true, Config: []string{fmt.Sprint("max_message_size = ", maxMessageSize)}})
	on := func(test func(*testing.T, *servers.RabbitMQCluster)) func(*testing.T) {
		return func(t *testing.T) { test(t, broker) }
	}
	together(t, map[string]func(*testing.T){
		"TLSWithAPrivateCAAndClientCertificates":           on(tlsWithAPrivateCAAndClientCertificates),
		"ReadAndWriteRightsAreEnough":                      on(readAndWriteRightsAreEnough),
		"DocumentedRightsAreEnough":                        on(documentedRightsAreEnough),
		"BrokersOwnSizeLimitRefusesOnlyTheOffenderForGood": on(brokersOwnSizeLimitRefusesOnlyTheOffenderForGood),
		"ConsumingResumesAfterAConsumerTimeout":            on(consumingResumesAfterAConsumerTimeout),
	})
	// These disturb the whole node, and the last leaves it limited.
	t.Run("MemoryAlarmHoldsUpOnlyPublishing", on(memoryAlarmHoldsUpOnlyPublishing))
	t.Run("ConfirmedMessagesSurviveAKill", on(confirmedMessagesSurviveAKill))
	t.Run("OneNodesRefusalLeadsToTheNextHost", on(oneNodesRefusalLeadsToTheNextHost))
}

func tlsWithAPrivateCAAndClientCertificates(t *testing.T, broker *servers.RabbitMQCluster) {
	files := broker.Certificates
	plain := fmt.Sprintf("amqps://%s:%s@%s/", servers.User, servers.Password, broker.TLSHosts)
	trust, identity := "?cacertfile="+files.CAFile, "&certfile="+files.CertFile+"&keyfile="+files.KeyFile
	for _, transport := range []*rabbitmq.Transport{
		connect(t, plain+trust+identity+"&client_name=from-the-url", nil),
		connect(t, "amqps://"+broker.TLSHosts+trust+identity+"&auth_mechanism=external", nil),
		connect(t, plain, &rabbitmq.Options{TLS: files.ClientTLS(), ClientName: "from-the-options"}),
	} {
		sub := declared(t, transport, 1)
		_, got := collect(t, transport, sub.Topic, nil)
		must(t, transport.Publish(t.Context(), bulky(sub.Topic, 1)))
		next(t, got)
	}
	listed := servers.Rabbitmqctl(t, broker.URL, "list_connections", "client_properties")
	for _, name := range []string{"from-the-url publish", "from-the-options consume sub."} {
		if !strings.Contains(listed, name) {
			t.Errorf("no connection is named %q in:\n%s", name, listed)
		}
	}
	wantError(t, openError(t, plain, nil), nil, "TLS", "unknown authority")
	wantError(t, openError(t, plain+trust, nil), nil, "cannot reach the broker")
	wantError(t, openError(t, plain+trust+identity+"&server_name_indication=other.test", nil), nil, "TLS", "other.test")
	wantError(t, openError(t, strings.Replace(plain, "amqps", "amqp", 1), nil), nil, "amqps://")
}

func readAndWriteRightsAreEnough(t *testing.T, broker *servers.RabbitMQCluster) {
	narrow := strings.Replace(broker.URL, servers.User+":", servers.NarrowUser+":", 1)
	tr := newTraffic(t, 0)
	sub := transports.Subscription{Topic: tr.topic.Name, Name: "sub"}
	wantError(t, connect(t, narrow, nil).Declare(t.Context(), sub), nil, "ACCESS_REFUSED", "declare=false")
	narrow += "?declare=false"
	transport := connect(t, narrow, nil)
	wantError(t, transport.Declare(t.Context(), sub), transports.ErrNotFound, "lanebus declare")

	sub.Config.Partitions = 6
	must(t, connect(t, broker.URL, nil).Declare(t.Context(), sub))
	members := []member{tr.join(t, narrow), tr.join(t, narrow), tr.join(t, narrow)}
	stop := tr.flow(t, narrow)
	awaitSpread(t, 6, members...)
	members[0].stop()
	awaitSpread(t, 6, members[1:]...)
	stop()
	tr.verify(t, checker.Rules{Clean: true})

	members[1].stop()
	members[2].stop()
	must(t, transport.DeadLetter(t.Context(), sub, transports.Message{ID: "dead"}))
	must(t, transport.WalkDeadLetters(t.Context(), sub, always(transports.Redrive)))
	awaitWaiting(t, transport, sub, 1)
}

func documentedRightsAreEnough(t *testing.T, broker *servers.RabbitMQCluster) {
	as := func(user, configure, read, write, params string) *rabbitmq.Transport {
		anchored := func(names string) string { return "^(" + names + ")$" }
		must(t, servers.Manage(t.Context(), broker.URL, http.MethodPut, "/api/users/"+user, fmt.Sprintf(`{"password": %q, "tags": ""}`, servers.Password)))
		must(t, servers.Manage(t.Context(), broker.URL, http.MethodPut, "/api/permissions/%2F/"+user,
			fmt.Sprintf(`{"configure": %q, "read": %q, "write": %q}`, anchored(configure), anchored(read), anchored(write))))
		return connect(t, strings.Replace(broker.URL, servers.User+":", user+":", 1)+params, nil)
	}
	sub := transports.Subscription{Topic: "orders", Name: "sub", Config: transports.TopicConfig{Partitions: 1}}
	const all, own, tail = "orders|orders:subscribed|sub.orders.*", "sub.orders:.*|sub.orders.dlq", "orders:tail.*"
	must(t, as("declarer", all, all, all+"|lanebus:v1:.*", "").Declare(t.Context(), sub))

	publisher := as("publisher", "", "", "orders", "?declare=false")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	must(t, as("tailer", tail, tail+"|orders", tail, "").Tail(ctx, sub.Topic, transports.Target{},
		func() { must(t, publisher.Publish(ctx, numbered(sub.Topic, 1))) },
		func(transports.Delivery) error { cancel(); return nil }))

	m := join(t, as("consumer", "", own, own, "?declare=false"), bus.Topic[[]byte]{Name: sub.Topic}, refuseAll, nil)
	operator := as("operator", "", own, own+"|amq.default", "?declare=false")
	awaitLetters(t, operator, sub, 1)
	awaitHealth(t, m, "")
	m.stop()
	must(t, operator.WalkDeadLetters(t.Context(), sub, always(transports.Redrive)))
	awaitWaiting(t, operator, sub, 1)
}

func brokersOwnSizeLimitRefusesOnlyTheOffenderForGood(t *testing.T, broker *servers.RabbitMQCluster) {
	transport := connect(t, broker.URL, nil)
	sub := declared(t, transport, 1)
	msgs := numbered(sub.Topic, 2)
	msgs[0].Body = make([]byte, maxMessageSize+1)

	// The broker names its limit by closing the channel; after that it is known.
	for _, neighbour := range []transports.Fate{transports.Refused, transports.Stored} {
		results := transports.Results(2, transport.Publish(t.Context(), msgs))
		wantError(t, results[0].Err, transports.ErrInvalid, "600001", "600000")
		if errors.Is(results[1].Err, transports.ErrInvalid) || results[1].Fate != neighbour {
			t.Errorf("its neighbour: %+v, want %v", results[1], neighbour)
		}
	}
	awaitWaiting(t, transport, sub, 1)
}

func consumingResumesAfterAConsumerTimeout(t *testing.T, broker *servers.RabbitMQCluster) {
	servers.Rabbitmqctl(t, broker.URL, "eval", "application:set_env(rabbit, channel_tick_interval, 200).")
	transport := connect(t, broker.URL, nil)
	sub := declared(t, transport, 1)
	must(t, servers.Manage(t.Context(), broker.URL, http.MethodPut, "/api/policies/%2F/impatient",
		fmt.Sprintf(`{"pattern": %q, "apply-to": "queues", "definition": {"consumer-timeout": 1000}}`, sub.Topic)))

	cancelled, handled := make(chan error, 1), make(chan string, 100)
	first, audit := true, newAudit(t)
	m := join(t, transport, bus.Topic[[]byte]{Name: sub.Topic}, func(ctx context.Context, m handler.Message[[]byte]) error {
		if first {
			first = false
			<-ctx.Done()
			cancelled <- ctx.Err()
			return nil // too late to count
		}
		handled <- m.ID
		return nil
	}, audit.options())
	must(t, audit.publish(transport, []transports.Message{{Topic: sub.Topic, ID: "slow", Key: "k"}, {Topic: sub.Topic, ID: "behind", Key: "k"}}))
	wantError(t, next(t, cancelled), context.Canceled)
	if got := []string{next(t, handled), next(t, handled)}; !slices.Equal(got, []string{"slow", "behind"}) {
		t.Errorf("handled %v", got)
	}
	awaitHealth(t, m, "")
	audit.verify(checker.Rules{})
}

func memoryAlarmHoldsUpOnlyPublishing(t *testing.T, broker *servers.RabbitMQCluster) {
	transport, closing := connect(t, broker.URL+"?prefetch=4", nil), connect(t, broker.URL, nil)
	sub, sink := declared(t, transport, 2), declared(t, transport, 1)
	audit := newAudit(t)
	must(t, audit.publish(transport, numbered(sub.Topic, 300)))

	servers.Rabbitmqctl(t, broker.URL, "set_vm_memory_high_watermark", "0")
	lift := func() { servers.Rabbitmqctl(t, broker.URL, "set_vm_memory_high_watermark", "0.6") }
	publishBriefly := func(msgs []transports.Message) error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return transport.Publish(ctx, msgs)
	}
	testenv.Eventually(t, "the alarm", func() error {
		err := publishBriefly(bulky(sink.Topic, 60))
		return unless(errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "low on memory"), "publishing gives %v", err)
	})
	wantError(t, transport.Ping(t.Context()), nil, "low on memory")
	if result := transports.Results(1, publishBriefly(numbered(sink.Topic, 1)))[0]; result.Fate != transports.Refused {
		t.Errorf("a publish during a known alarm: %+v", result)
	}

	// With a prefetch of 4, all 300 arrive only if acknowledgements get through.
	m, got := collect(t, transport, sub.Topic, audit.options())
	for range 300 {
		next(t, got)
	}

	stuck := make(chan error, 1)
	go func() { stuck <- closing.Publish(context.Background(), bulky(sink.Topic, 60)) }()
	testenv.Eventually(t, "the second publisher to be blocked", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		err := closing.Ping(ctx)
		return unless(err != nil && strings.Contains(err.Error(), "low on memory"), "Ping gives %v", err)
	})
	must(t, closing.Close())
	wantError(t, next(t, stuck), transports.ErrClosed)

	lift()
	must(t, audit.publish(transport, numbered(sub.Topic, 1)))
	next(t, got)
	awaitHealth(t, m, "")
	audit.verify(checker.Rules{Clean: true})
}

func confirmedMessagesSurviveAKill(t *testing.T, broker *servers.RabbitMQCluster) {
	tr := newTraffic(t, 4)
	m := tr.join(t, broker.URL)
	stop := tr.flow(t, broker.URL)
	must(t, servers.SaveNewQueues(t.Context(), broker.URL))
	tr.advance(t, 4000)
	broker.Kill()
	awaitHealth(t, m, "cannot reach the broker")
	must(t, broker.Start(t.Context()))
	awaitHealth(t, m, "")
	tr.advance(t, 1000)
	stop()
	tr.verify(t, checker.Rules{})
}
