package cli_test

import (
	"errors"
	"net"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestAParkedMessagesPropertiesAreShownAndSurviveASkip(t *testing.T) {
	t.Parallel()
	k := newBank(newSite(t, testenv.Broker{Name: "rabbitmq", URL: testenv.RabbitMQ(t)}))
	b := k.start(func(message) error { return handler.RetryAfter(time.Hour, errors.New("no")) })
	conn, err := amqp.Dial(k.URL)
	must(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	must(t, err)
	must(t, ch.Publish(k.topic, "", false, false, amqp.Publishing{Headers: amqp.Table{"lanebus-key": "ann"}, ReplyTo: "answers", Priority: 3, Body: []byte("{}")}))
	k.awaitParked("ann/failing/1")
	must(t, b.Close())

	type shown struct{ Properties map[string]string }
	want := []shown{{map[string]string{"reply-to": "answers", "priority": "3"}}}
	equal(t, objects[shown](k.shell, "parked", "show", k.topic, "billing", "--key", "ann"), want)
	k.ok("parked", "skip", k.topic, "billing", "--key", "ann", "--yes")
	equal(t, objects[shown](k.shell, k.dead("show")...), want)
}

func TestParkedCommandsAndLagWorkWithTheOtherServerDown(t *testing.T) {
	t.Parallel()
	k := newBank(newSite(t, testenv.Broker{Name: "kafka", URL: testenv.Kafka(t)}))
	b := k.start(func(message) error { return handler.RetryAfter(time.Hour, errors.New("no")) })
	k.send(b, "ann", "1", "2")
	k.awaitParked("ann/failing/2")
	must(t, b.Close())

	silent := silentServer(t)
	out, note := k.expect(0, k.lanebus("lag", k.topic, "billing", "--database", "postgres://app:s3cret@"+silent+"/shop"))
	matches(t, out, `total +0\+`)
	matches(t, note, `not counted: cannot connect to PostgreSQL at [\d.:]+: no answer within 3s`)
	for _, verb := range []string{"show", "retry", "erase"} {
		k.ok("parked", verb, k.topic, "billing", "--key", "ann", "--yes", "--url", "kafka://"+silent)
	}
	_, note = k.expect(0, k.lanebus("parked", "list", k.topic, "billing", "--url", "kafka://"+silent))
	matches(t, note, `may be mistyped.*\nNo parked keys`)
}

// silentServer returns the address of a listener that never answers.
func silentServer(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}
