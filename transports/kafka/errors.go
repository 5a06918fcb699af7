package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/transports"
)

var (
	errLogin       = errors.New("authentication failed")
	errUnreachable = errors.New("no broker answers")
	errNoLeader    = errors.New("the partition has no leader")
	errNoAnswer    = errors.New("no answer in time")
)

// unsentError is the failure of a request that no broker can have seen.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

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

// settleTimeout is how long a request is retried while the cluster elects a
// leader or loads a group.
const settleTimeout = 30 * time.Second

var settling = backoff.Policy{Min: 10 * time.Millisecond, Max: time.Second}

// retry calls try until it works or fails for a reason that will not pass soon.
func retry[T any](ctx context.Context, try func() (T, error)) (T, error) {
	began := time.Now()
	for failures := 1; ; failures++ {
		result, err := try()
		if err == nil || !transient(err) || time.Since(began) > settleTimeout {
			return result, err
		}
		if !settling.Wait(ctx, failures) {
			return result, because(ctx, err)
		}
	}
}

func retryErr(ctx context.Context, try func() error) error {
	_, err := retry(ctx, func() (struct{}, error) { return struct{}{}, try() })
	return err
}

// because returns why ctx ended, with the last failure, if any, beside it.
func because(ctx context.Context, last error) error {
	cause := context.Cause(ctx)
	if !errors.Is(cause, ctx.Err()) && !errors.Is(cause, transports.ErrClosed) {
		cause = fmt.Errorf("%w: %w", cause, ctx.Err())
	}
	switch {
	case last == nil:
		return cause
	case errors.Is(last, ctx.Err()):
		return last
	default:
		return fmt.Errorf("%w, after: %w", cause, last)
	}
}
