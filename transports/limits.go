package transports

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Limits on what may be published. They are the same on every transport, and
// together they fit the default record size of Kafka and frame size of RabbitMQ.
const (
	MaxBodyBytes       = 1_000_000
	MaxKeyBytes        = 1024
	MaxIDBytes         = maxShortString
	MaxHeaderNameBytes = 240
	MaxHeaders         = 256
	MaxHeaderBytes     = 32 << 10 // all names and values of one message
	MaxBatch           = 100_000  // messages in one call

	maxShortString = 255 // AMQP's limit on names
	maxPartitions  = 10_000
)

var errBatchMate = errors.New("not sent, because another message of the batch was refused")

// Check refuses a batch in which any message breaks a limit, with a
// [*PublishError] in which the offenders wrap [ErrInvalid].
func Check(msgs []Message) error {
	if len(msgs) > MaxBatch {
		return Fail(len(msgs), Refused, fmt.Errorf("%w: the batch has %d messages, the limit is %d", ErrInvalid, len(msgs), MaxBatch))
	}
	var refusal *PublishError
	checked := -1 // the last message whose topic passed
	for i := range msgs {
		m := &msgs[i]
		err := checkMessage(m)
		if err == nil && (checked < 0 || msgs[checked].Topic != m.Topic || msgs[checked].Config != m.Config) {
			if err = checkTopic(m); err == nil {
				checked = i
			}
		}
		if err != nil {
			if refusal == nil {
				refusal = Fail(len(msgs), Refused, errBatchMate)
			}
			refusal.Results[i].Err = err
		}
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

// RefuseBatch reports that none of n messages was sent, because message i can
// never be. Publish-side middleware returns it.
func RefuseBatch(n, i int, cause error) *PublishError {
	refusal := Fail(n, Refused, errBatchMate)
	refusal.Results[i].Err = fmt.Errorf("%w: %w", ErrInvalid, cause)
	return refusal
}

func checkTopic(m *Message) error {
	if err := CheckTopicName(m.Topic); err != nil {
		return err
	}
	for _, suffix := range [...]string{DeadLetterSuffix, RedriveSuffix} {
		if strings.HasSuffix(m.Topic, suffix) {
			return fmt.Errorf("%w: topic name %q ends in %q, which is reserved for dead letters", ErrInvalid, m.Topic, suffix)
		}
	}
	if err := m.TopicConfig().Check(); err != nil {
		return fmt.Errorf("%w: topic %q: %w", ErrInvalid, m.Topic, err)
	}
	return nil
}

func checkMessage(m *Message) error {
	switch {
	case len(m.Body) > MaxBodyBytes:
		return tooLong("the body", len(m.Body), MaxBodyBytes)
	case len(m.Key) > MaxKeyBytes:
		return tooLong("the key", len(m.Key), MaxKeyBytes)
	case m.Tombstone && (m.Key == "" || len(m.Body) > 0):
		return fmt.Errorf("%w: a tombstone needs a key and no body", ErrInvalid)
	case m.Key == "" && m.Config != nil && m.Config.Compact:
		return fmt.Errorf("%w: the key is empty, and compacted topic %q needs one", ErrInvalid, m.Topic)
	case !m.Time.IsZero() && (m.Time.Unix() < 0 || m.Time.Unix() > maxUnixSeconds):
		return fmt.Errorf("%w: the time is %v, want one in the years 1970 to 2261", ErrInvalid, m.Time)
	}
	if err := checkText("the ID", m.ID, MaxIDBytes); err != nil {
		return err
	}
	return checkHeaders(m.Headers)
}

// maxUnixSeconds ends the year 2261, the last whole one that fits 64-bit nanoseconds.
const maxUnixSeconds = 9_214_646_399

func checkHeaders(headers map[string]string) error {
	if len(headers) > MaxHeaders {
		return fmt.Errorf("%w: there are %d headers, the limit is %d", ErrInvalid, len(headers), MaxHeaders)
	}
	total := 0
	for name, value := range headers {
		if name == "" {
			return fmt.Errorf("%w: a header name is empty", ErrInvalid)
		}
		if err := checkText("a header name", name, MaxHeaderNameBytes); err != nil {
			return err
		}
		if reservedHeader(name) {
			return fmt.Errorf("%w: header name %q is reserved", ErrInvalid, name)
		}
		total += len(name) + len(value)
	}
	if total > MaxHeaderBytes {
		return tooLong("the sum of the headers", total, MaxHeaderBytes)
	}
	return nil
}

// reservedHeader leaves a dead letter's own headers free, so that one can be forwarded.
func reservedHeader(name string) bool {
	return name == HeaderID || strings.HasPrefix(name, "lanebus-") && !strings.HasPrefix(name, HeaderDeadPrefix)
}

func checkText(field, text string, limit int) error {
	if len(text) > limit {
		return tooLong(field, len(text), limit)
	}
	if !utf8.ValidString(text) || strings.IndexByte(text, 0) >= 0 {
		return fmt.Errorf("%w: %s is %q, want UTF-8 with no NUL", ErrInvalid, field, text)
	}
	return nil
}

func tooLong(field string, size, limit int) error {
	return fmt.Errorf("%w: %s is %d bytes, the limit is %d", ErrInvalid, field, size, limit)
}
