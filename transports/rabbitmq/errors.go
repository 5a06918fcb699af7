package rabbitmq

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

var (
	errClosed    = fmt.Errorf("the transport is %w", transports.ErrClosed)
	errNoHistory = fmt.Errorf("RabbitMQ is a broker, not a log, and keeps no history to start from or rewind to: %w", errors.ErrUnsupported)
)

// reply returns the error that the broker itself sent, or an empty one.
func reply(err error) *amqp.Error {
	if sent, ok := errors.AsType[*amqp.Error](err); ok && sent.Server {
		return sent
	}
	return &amqp.Error{}
}

// classify gives the broker's answer to a declaration its meaning in the contract.
func classify(err error) error {
	switch reply(err).Code {
	case amqp.NotFound:
		return fmt.Errorf("%w: %w", transports.ErrNotFound, err)
	case amqp.PreconditionFailed:
		return fmt.Errorf("%w: %w", transports.ErrMismatch, err)
	case amqp.AccessRefused:
		return fmt.Errorf("%w (a user with no right to configure needs declare=false in the URL)", err)
	}
	return err
}

// closeReason waits for what a closed channel's NotifyClose has to say.
func closeReason(closes <-chan *amqp.Error) error {
	if sent := <-closes; sent != nil {
		return sent
	}
	return amqp.ErrClosed
}
