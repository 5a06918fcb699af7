package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

var errClosed = fmt.Errorf("the transport is %w", transports.ErrClosed)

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
		return fmt.Errorf("%w (a user with no right to configure needs declare=false in the URL, and a RabbitMQ other than 4.2.6 or 4.3.0)", err)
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

// isDeleted tells a missing object from a queue whose node is down, which is also "not found".
func isDeleted(err error) bool {
	sent := reply(err)
	return sent.Code == amqp.NotFound && (strings.Contains(sent.Reason, "- no queue ") || strings.Contains(sent.Reason, "- no exchange "))
}

// isRefusal reports an error that trying again will not mend by itself.
func isRefusal(err error) bool {
	if code := reply(err).Code; code == amqp.NotFound {
		return isDeleted(err)
	} else if code == amqp.AccessRefused {
		return true
	}
	return errors.Is(err, transports.ErrNotFound) || errors.Is(err, transports.ErrMismatch) || errors.Is(err, errors.ErrUnsupported)
}

// failed names the package in an error that leaves it.
func failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rabbitmq: %w", err)
}

// aboutSubscription is failed, with the subscription named.
func aboutSubscription(sub transports.Subscription, err error) error {
	if err == nil {
		return nil
	}
	return failed(fmt.Errorf("subscription %q of topic %q: %w", sub.Name, sub.Topic, err))
}

// unlessStopped drops an error that a stop has caused.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // a stop is no fault
	}
	return err
}
