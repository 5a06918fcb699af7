package telemetry

import (
	"cmp"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/observe"
	"github.com/lanebus/lanebus/transports"
)

const (
	systemKafka    = "kafka"
	systemRabbitMQ = "rabbitmq"
	systemUnknown  = "lanebus"
)

// describeBroker returns what every span and every series of a bus has.
func (t *Telemetry) describeBroker(b transports.Description) []attribute.KeyValue {
	const room = 12 // for all that callers append
	attrs := append(make([]attribute.KeyValue, 0, room), semconv.MessagingSystemNameKey.String(text(cmp.Or(t.system, b.System, systemUnknown))))
	if attrs = withText(attrs, semconv.ServerAddressKey, b.Host); b.Host != "" && b.Port > 0 {
		attrs = append(attrs, semconv.ServerPort(b.Port))
	}
	return attrs
}

// describeSubscription leaves the group out on a broker that has no such thing.
func (t *Telemetry) describeSubscription(b transports.Description, topic, name, group string) []attribute.KeyValue {
	attrs := append(t.describeBroker(b), semconv.MessagingDestinationName(topic), semconv.MessagingDestinationSubscriptionName(name))
	if b.System == systemKafka {
		attrs = withText(attrs, semconv.MessagingConsumerGroupNameKey, group)
	}
	return attrs
}

// The rest are for spans alone: as labels they would multiply the series.

func describeMessage(m *handler.Message[[]byte]) []attribute.KeyValue {
	attrs := []attribute.KeyValue{semconv.MessagingMessageBodySize(len(m.Data))}
	attrs = withText(attrs, semconv.MessagingMessageIDKey, m.ID)
	attrs = withText(attrs, semconv.MessagingMessageConversationIDKey, m.CorrelationID)
	attrs = withText(attrs, semconv.CloudEventsEventTypeKey, m.Type)
	return withText(attrs, semconv.CloudEventsEventSourceKey, m.Source)
}

func describeRoute(b transports.Description, r observe.Route, tombstone bool) []attribute.KeyValue {
	attrs := withText(nil, semconv.MessagingClientIDKey, b.ClientID)
	attrs = withText(attrs, semconv.MessagingDestinationPartitionIDKey, r.Partition)
	attrs = withText(attrs, semconv.RabbitMQDestinationRoutingKeyKey, r.RoutingKey)
	if tombstone && b.System == systemKafka {
		attrs = append(attrs, semconv.KafkaMessageTombstone(true))
	}
	return attrs
}

func describeDelivery(b transports.Description, d *observe.Delivery, tombstone bool) []attribute.KeyValue {
	route := observe.Route{RoutingKey: d.RoutingKey}
	// A side channel is not of the message's topic, so its numbers would mislead.
	inTopic := b.System != "" && d.Partition >= 0
	if inTopic {
		route.Partition = strconv.Itoa(d.Partition)
	}
	attrs := describeRoute(b, route, tombstone)
	switch {
	case b.System == systemKafka && inTopic:
		attrs = append(attrs, semconv.KafkaOffsetKey.Int64(d.Position))
	case b.System == systemRabbitMQ:
		attrs = append(attrs, semconv.RabbitMQMessageDeliveryTagKey.Int64(d.Position))
	}
	return attrs
}
