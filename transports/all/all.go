// Package all registers every built-in transport, so that a URL alone picks the
// broker. It links both brokers' clients; import a single transport to avoid that.
package all

import (
	_ "github.com/lanebus/lanebus/transports/kafka"    // kafka://
	_ "github.com/lanebus/lanebus/transports/memory"   // memory://
	_ "github.com/lanebus/lanebus/transports/rabbitmq" // amqp:// and amqps://
)
