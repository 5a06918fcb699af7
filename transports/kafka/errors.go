package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

var (
	errLogin       = errors.New("authentication failed")
	errUnreachable = errors.New("no broker answers")
	errNoLeader    = errors.New("the partition has no leader")
	errNoAnswer    = errors.New("no answer in time")
)

// unsentError is the failure of a request that no broker can have seen.
type unsentError struct{ err error }

func (e unsentError) Error() string { return e.err.Error() }
func (e unsentError) Unwrap() error { return e.err }

// isUnsent reports whether no broker can have seen the request that failed.
func isUnsent(err error) bool { return errors.As(err, new(unsentError)) }

// codeError turns a response's code into an error, or nil.
func codeError(code sarama.KError) error {
	if code == sarama.ErrNoError {
		return nil
	}
	return code
}

// explained is codeError with the broker's own words, if it gave any.
func explained(code sarama.KError, message *string) error {
	if code == sarama.ErrNoError || message == nil || *message == "" {
		return codeError(code)
	}
	return fmt.Errorf("%w (%s)", code, *message)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// transient reports whether the same request may work in a moment, once the
// cluster has settled.
func transient(err error) bool {
	if isAny(err, errLogin, errUnreachable, transports.ErrClosed, transports.ErrNotFound, transports.ErrMismatch, transports.ErrInvalid, transports.ErrActive) {
		return false
	}
	if _, coded := errors.AsType[sarama.KError](err); !coded {
		return true
	}
	return isAny(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable, sarama.ErrNotLeaderForPartition,
		sarama.ErrRequestTimedOut, sarama.ErrBrokerNotAvailable, sarama.ErrReplicaNotAvailable, sarama.ErrNetworkException,
		sarama.ErrOffsetsLoadInProgress, sarama.ErrConsumerCoordinatorNotAvailable, sarama.ErrNotCoordinatorForConsumer,
		sarama.ErrNotEnoughReplicas, sarama.ErrNotEnoughReplicasAfterAppend, sarama.ErrNotController, sarama.ErrKafkaStorageError,
		sarama.ErrFencedLeaderEpoch, sarama.ErrUnknownLeaderEpoch, sarama.ErrOffsetNotAvailable, sarama.ErrRebalanceInProgress,
		sarama.ErrThrottlingQuotaExceeded)
}

// permanent reports whether waiting cannot help, not even for an outage to end.
func permanent(err error) bool { return !transient(err) && !errors.Is(err, errUnreachable) }

// diagnose names the likely cause of a connection's failure.
func diagnose(addr string, err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	rejected := alert != nil && alert.Op == "remote error" &&
		(strings.Contains(alert.Error(), "certificate") || strings.Contains(alert.Error(), "handshake"))
	switch {
	case isAny(err, sarama.ErrSASLAuthenticationFailed, sarama.ErrUnsupportedSASLMechanism, sarama.ErrIllegalSASLState):
		return fmt.Errorf("%s: %w: check the user, the password and the SASL mechanism: %w", addr, errLogin, err)
	case untrusted, rejected:
		return fmt.Errorf("%s: %w: check the TLS certificates: %w", addr, errLogin, err)
	default:
		return fmt.Errorf("%s: %w", addr, err)
	}
}

// hungUp reports whether the broker closed the connection, which is all that it
// says to a client that lacks the TLS or the SASL that it expects.
func hungUp(err error) bool {
	return isAny(err, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE)
}

// wrap says which package an error, if there is one, comes from.
func wrap(err error) error {
	if err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return nil
}
