package cli_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestDeadLettersPropertiesAreShownAndSurviveARedrive(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	s := newSite(t, testenv.Broker{Name: "rabbitmq", URL: url})
	s.declare("billing")
	m := s.join("billing", func(message) error { return handler.Permanent(errors.New("no")) })
	conn, err := amqp.Dial(url)
	must(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	must(t, err)
	must(t, ch.Publish(s.topic, "", false, false, amqp.Publishing{ReplyTo: "answers", Expiration: "600000", Priority: 3, Body: []byte("{}")}))

	for round := range int64(2) {
		testenv.Eventually(t, "the dead letter", func() error {
			if stats := m.Stats()[0]; stats.DeadLettered <= round {
				return fmt.Errorf("%+v", stats)
			}
			return nil
		})
		shown := objects[struct{ Properties map[string]string }](s.shell, s.dead("show")...)
		equal(t, shown[0].Properties, map[string]string{"reply-to": "answers", "expiration": "600000", "priority": "3"})
		equal(t, strings.Contains(s.ok(s.dead("show")...), "reply-to: answers"), true)
		s.ok(s.dead("redrive", "--yes")...)
	}
}
