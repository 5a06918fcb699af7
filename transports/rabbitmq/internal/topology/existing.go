package topology

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// safeDeliveryLimit is more restarts and hand-overs than a message will see.
const safeDeliveryLimit = 1000

// declareOnQueue prepares a subscription that consumes someone else's queue.
func (d *Declarer) declareOnQueue(s *conn.Session, sub transports.Subscription, v *inventory) error {
	if v.parts == nil {
		v.expect(sub, Layout{})
	}
	if err := v.survey(s, sub, false, !d.Opts.NoDeclare); err != nil {
		return err
	}
	if _, err := s.FindQueue(sub.Queue); err != nil {
		return err
	}
	if err := v.checkQueue(s, sub.Queue); err != nil {
		return err
	}
	if d.Opts.NoDeclare {
		return v.verdict(sub)
	}
	needed := deadLetterTopology(sub)
	for _, p := range v.missing() {
		if p.binding == feedOf(sub, Layout{}) {
			if needed.Bindings = append(needed.Bindings, p.binding); sub.Config.Exchange == "" {
				needed.Exchanges = append(needed.Exchanges, topicExchange(sub.Topic))
			}
		}
	}
	if err := declareSet(s, needed); err != nil {
		return err
	}
	return v.settle(s, sub)
}

// checkQueue refuses a queue that cannot keep a backlog through a restart of its
// consumer. Limits that its owner has chosen get one warning.
func (v *inventory) checkQueue(s *conn.Session, name string) error {
	q, err := v.inspector.queue(s.Conn, name)
	switch {
	case err != nil:
		v.blind = true // so it is checked again
		return nil     //nolint:nilerr // the inspector has logged it
	case q.kind == amqp.QueueTypeStream:
		return fmt.Errorf("field Queue names %q, a stream, whose consumer misses all that is published while it is stopped; use a quorum or classic queue: %w",
			name, errors.ErrUnsupported)
	case q.autoDelete:
		return fmt.Errorf("field Queue names %q, an auto-delete queue, which the broker deletes with its messages at any stop or lost connection: %w",
			name, errors.ErrUnsupported)
	}
	if risks := q.risks(); len(risks) > 0 && !v.warned {
		v.warned = true
		v.log.Warn("rabbitmq: the queue can drop messages, and no gap is counted for them", "queue", name, "because", strings.Join(risks, "; "))
	}
	return nil
}

func (q queueDeclaration) risks() (risks []string) {
	note := func(applies bool, risk string) {
		if applies {
			risks = append(risks, risk)
		}
	}
	has := func(arg string) bool { return q.args[arg] != nil }
	note(!q.durable, "it is not durable, so a restart of its node deletes it")
	note(has(amqp.QueueTTLArg), "x-expires deletes it when it has no consumer")
	if has("x-dead-letter-exchange") {
		return risks
	}
	overflow, _ := q.args[amqp.QueueOverflowArg].(string)
	dropsHead := !strings.HasPrefix(overflow, amqp.QueueOverflowRejectPublish)
	note(has(amqp.QueueMessageTTLArg), "x-message-ttl drops old messages")
	note(has(amqp.QueueMaxLenArg) && dropsHead, "x-max-length drops the oldest when it is full")
	note(has(amqp.QueueMaxLenBytesArg) && dropsHead, "x-max-length-bytes drops the oldest when it is full")
	limit, _ := strconv.ParseInt(fmt.Sprint(q.args["x-delivery-limit"]), 10, 64) // any integer type, or none
	note(q.kind == amqp.QueueTypeQuorum && limit >= 0 && limit < safeDeliveryLimit,
		"x-delivery-limit, 20 unless a policy sets it, drops a message that is unfinished at that many stops")
	return risks
}
