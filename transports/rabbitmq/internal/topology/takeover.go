package topology

import (
	"context"
	"maps"
	"regexp"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
)

// disconnectedTimeoutArg is how long RabbitMQ 4.3 waits for the consumers of a node that
// is down, 60 s unless set. It is no default of ours because the broker compares it at each
// declaration, and the first release declares its queues, without it, at each start.
const disconnectedTimeoutArg = "x-consumer-disconnected-timeout"

var currentTimeoutReply = regexp.MustCompile(`but current is (?:none|(?:the value )?'(\d+)')`)

// withDisconnectedTimeout gives the argument to t's queues, unless millis is 0.
func (t set) withDisconnectedTimeout(millis int) set {
	for _, q := range t.Queues {
		if millis > 0 {
			q.Args[disconnectedTimeoutArg] = int64(millis)
		}
	}
	return t
}

// declareQueue accepts a queue that differs in disconnectedTimeoutArg alone, and leaves it as it is.
func declareQueue(s *conn.Session, q queue) error {
	declare := func(args amqp.Table) error {
		ch, err := s.Channel()
		if err == nil {
			_, err = ch.QueueDeclare(q.Name, true, false, false, false, args)
		}
		return err
	}
	err := declare(q.Args)
	sent := conn.Reply(err)
	if sent.Code != amqp.PreconditionFailed || !strings.Contains(sent.Reason, "arg '"+disconnectedTimeoutArg+"'") {
		return err
	}
	current := currentTimeoutReply.FindStringSubmatch(sent.Reason)
	if current == nil {
		return nil // the reply ends at 255 bytes, so with long names the other arguments go unchecked
	}
	args := maps.Clone(q.Args)
	if delete(args, disconnectedTimeoutArg); current[1] != "" {
		args[disconnectedTimeoutArg], _ = strconv.ParseInt(current[1], 10, 64) // digits only
	}
	return declare(args)
}

// adviseOnTakeOver says once what to do about queues that may wait a minute for a dead node.
// It is no warning, since the policy that mends it cannot be seen from here.
func (w *watcher) adviseOnTakeOver(ctx context.Context) {
	v := w.inventory
	if !w.layout.Ordered() || v.advised.Load() {
		return
	}
	_ = w.declarer.control.Do(ctx, func(s *conn.Session) error { // if it fails, the next check tries again
		if !v.advised.Swap(true) && s.Conn.MayBe43() {
			if q, _ := v.inspector.queue(s.Conn, w.layout.Queues(w.sub)[0]); q.args[disconnectedTimeoutArg] == nil {
				v.log.Info("rabbitmq: on a cluster, this broker waits 60 s before it moves the queues of a dead node: " +
					"set the policy consumer-disconnected-timeout on them, or for new subscriptions, consumer_disconnected_timeout=1000 in the URL")
			}
		}
		return nil
	})
}
