package transports

import (
	"errors"
	"fmt"
	"time"
)

// DefaultPartitions is the size of a new topic that declares none.
const DefaultPartitions = 8

// KeepForever is the Retention of a topic that never drops a message for its age.
const KeepForever time.Duration = -1

// Partitioner names the hash that maps a key to a partition of a log.
type Partitioner string

const (
	// Murmur2 agrees with Kafka's Java client. It is the default.
	Murmur2 Partitioner = ""
	// FNV1a agrees with the defaults of sarama and Watermill.
	FNV1a Partitioner = "fnv1a"
	// CRC32 agrees with the default of librdkafka.
	CRC32 Partitioner = "crc32"
)

// TopicConfig is a topic's declaration. A zero field accepts whatever exists,
// and means the default in a new topic. Outbox rows store its JSON form.
type TopicConfig struct {
	Partitions int `json:"partitions,omitempty"`

	// These apply to a log only.
	Retention      time.Duration `json:"retention_ns,omitempty"`
	RetentionBytes int64         `json:"retention_bytes,omitempty"` // per partition
	Compact        bool          `json:"compact,omitempty"`
	Partitioner    Partitioner   `json:"partitioner,omitempty"`

	// AllowNoSubscribers lets a broker that keeps no history drop a message that
	// no subscription wants, instead of refusing it with [ErrNoSubscribers].
	AllowNoSubscribers bool `json:"allow_no_subscribers,omitempty"`

	// Exchange names an existing RabbitMQ exchange to publish to, with
	// RoutingKey, in place of the topic's own. Other transports refuse it.
	Exchange   string `json:"exchange,omitempty"`
	RoutingKey string `json:"routing_key,omitempty"`
}

// Check reports every setting that no transport could apply.
func (c TopicConfig) Check() error {
	var faults []error
	if c.Partitions < 0 || c.Partitions > maxPartitions {
		faults = append(faults, fmt.Errorf("field Partitions is %d, want 0 to %d", c.Partitions, maxPartitions))
	}
	if c.Retention != 0 && c.Retention != KeepForever && c.Retention < time.Millisecond {
		faults = append(faults, fmt.Errorf("field Retention is %v, want 0, KeepForever or at least 1ms", c.Retention))
	}
	if c.RetentionBytes < 0 {
		faults = append(faults, fmt.Errorf("field RetentionBytes is %d, want 0 or more", c.RetentionBytes))
	}
	if c.Partitioner != Murmur2 && c.Partitioner != FNV1a && c.Partitioner != CRC32 {
		faults = append(faults, fmt.Errorf("field Partitioner is %q, want Murmur2, FNV1a or CRC32", c.Partitioner))
	}
	if c.RoutingKey != "" && c.Exchange == "" {
		faults = append(faults, errors.New("field RoutingKey is set without Exchange"))
	}
	if n := max(len(c.Exchange), len(c.RoutingKey)); n > maxShortString {
		faults = append(faults, fmt.Errorf("field Exchange or RoutingKey is %d bytes, the limit is %d", n, maxShortString))
	}
	return errors.Join(faults...)
}
