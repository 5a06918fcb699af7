package conn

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

// Failures that callers tell apart.
var (
	ErrLogin       = errors.New("authentication failed")
	ErrUnreachable = errors.New("no broker answers")
	errNoLeader    = errors.New("the partition has no leader")
	ErrNoAnswer    = errors.New("no answer in time")
)

// UnsentError is the failure of a request that no broker can have seen.
type UnsentError struct{ Err error }

func (e UnsentError) Error() string { return e.Err.Error() }
func (e UnsentError) Unwrap() error { return e.Err }

// IsUnsent reports whether no broker can have seen the request that failed.
func IsUnsent(err error) bool { return errors.As(err, new(UnsentError)) }

// CodeError turns a response's code into an error, or nil.
func CodeError(code sarama.KError) error {
	if code == sarama.ErrNoError {
		return nil
	}
	return code
}

// Explained is CodeError with the broker's own words, if it gave any.
func Explained(code sarama.KError, message *string) error {
	if code == sarama.ErrNoError || message == nil || *message == "" {
		return CodeError(code)
	}
	return fmt.Errorf("%w (%s)", code, *message)
}

// IsAny is [errors.Is] for several targets.
func IsAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// Transient reports whether the same request may work in a moment, once the
// cluster has settled.
func Transient(err error) bool {
	if IsAny(err, ErrLogin, ErrUnreachable, transports.ErrClosed, transports.ErrNotFound, transports.ErrMismatch, transports.ErrInvalid, transports.ErrActive) {
		return false
	}
	if _, coded := errors.AsType[sarama.KError](err); !coded {
		return true
	}
	return IsAny(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable, sarama.ErrNotLeaderForPartition,
		sarama.ErrRequestTimedOut, sarama.ErrBrokerNotAvailable, sarama.ErrReplicaNotAvailable, sarama.ErrNetworkException,
		sarama.ErrOffsetsLoadInProgress, sarama.ErrConsumerCoordinatorNotAvailable, sarama.ErrNotCoordinatorForConsumer,
		sarama.ErrNotEnoughReplicas, sarama.ErrNotEnoughReplicasAfterAppend, sarama.ErrNotController, sarama.ErrKafkaStorageError,
		sarama.ErrFencedLeaderEpoch, sarama.ErrUnknownLeaderEpoch, sarama.ErrOffsetNotAvailable, sarama.ErrRebalanceInProgress,
		sarama.ErrThrottlingQuotaExceeded)
}

// Permanent reports whether waiting cannot help, not even for an outage to end.
func Permanent(err error) bool { return !Transient(err) && !errors.Is(err, ErrUnreachable) }

// diagnose names the likely cause of a connection's failure.
func diagnose(addr string, err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	rejected := alert != nil && alert.Op == "remote error" &&
		(strings.Contains(alert.Error(), "certificate") || strings.Contains(alert.Error(), "handshake"))
	switch {
	case IsAny(err, sarama.ErrSASLAuthenticationFailed, sarama.ErrUnsupportedSASLMechanism, sarama.ErrIllegalSASLState):
		return fmt.Errorf("%s: %w: check the user, the password and the SASL mechanism: %w", addr, ErrLogin, err)
	case untrusted, rejected:
		return fmt.Errorf("%s: %w: check the TLS certificates: %w", addr, ErrLogin, err)
	default:
		return fmt.Errorf("%s: %w", addr, err)
	}
}

// HungUp reports whether the broker closed the connection, which is all that it
// says to a client that lacks the TLS or the SASL that it expects.
func HungUp(err error) bool {
	return IsAny(err, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE)
}

// Wrap says which package an error, if there is one, comes from.
func Wrap(err error) error {
	if err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return nil
}
