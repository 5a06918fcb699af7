package transports

import (
	"fmt"
	"strings"
)

// Endings of the topic names that are derived from a subscription. Nothing may
// be published to such a name, so a user's topic never collides with one.
const (
	DeadLetterSuffix = ".dlq"
	RedriveSuffix    = ".redrive"
)

const (
	maxTopicName = 249 // Kafka's limit

	// maxNamePair leaves room for what transports add to a subscription's name
	// and its topic's, within Kafka's 249 bytes and AMQP's 255.
	maxNamePair = 220

	rabbitMQReserved = "amq"
)

// CheckTopicName applies Kafka's rules, and refuses what either broker keeps
// for itself, so that a name which works on one transport works on all.
func CheckTopicName(name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%w: the topic name is empty", ErrInvalid)
	case len(name) > maxTopicName:
		return fmt.Errorf("%w: the topic name is %d bytes, the limit is %d", ErrInvalid, len(name), maxTopicName)
	case strings.ContainsFunc(name, func(r rune) bool { return r != '.' && notInName(r) }):
		return fmt.Errorf("%w: topic name %q may hold only ASCII letters, digits, '.', '-' and '_'", ErrInvalid, name)
	case name == "." || name == ".." || strings.HasPrefix(name, "__") || strings.HasPrefix(name, rabbitMQReserved+"."):
		return fmt.Errorf("%w: topic name %q is reserved by a broker", ErrInvalid, name)
	}
	return nil
}

// CheckNames checks the subscription's name, its topic's, and the length of
// the names derived from them.
func (s Subscription) CheckNames() error {
	if err := CheckTopicName(s.Topic); err != nil {
		return err
	}
	switch {
	case s.Name == "":
		return fmt.Errorf("%w: the subscription name is empty", ErrInvalid)
	case len(s.Name)+len(s.Topic) > maxNamePair:
		return fmt.Errorf("%w: the subscription name and the topic name are %d bytes together, the limit is %d",
			ErrInvalid, len(s.Name)+len(s.Topic), maxNamePair)
	case strings.ContainsFunc(s.Name, notInName):
		return fmt.Errorf("%w: subscription name %q may hold only ASCII letters, digits, '-' and '_'", ErrInvalid, s.Name)
	case s.Name == rabbitMQReserved || strings.HasPrefix(s.Name, "__"):
		return fmt.Errorf("%w: subscription name %q is reserved by a broker", ErrInvalid, s.Name)
	case strings.HasSuffix(s.Topic, RedriveSuffix):
		return fmt.Errorf("%w: topic name %q ends in %q, which is reserved", ErrInvalid, s.Topic, RedriveSuffix)
	}
	if err := checkText("GroupID", s.GroupID, maxShortString); err != nil {
		return err
	}
	return checkText("Queue", s.Queue, maxShortString)
}

func notInName(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}
