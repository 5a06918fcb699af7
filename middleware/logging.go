package middleware

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/internal/safetext"
)

// LoggingOptions configures [Logging]. Nil and the zero value mean the defaults.
type LoggingOptions struct {
	// Logger gets the records. Nil means [slog.Default].
	Logger *slog.Logger

	// Level is that of a message that was handled or ignored. 0 means Info.
	Level slog.Level
}

// Logging writes one record for each attempt: the message's identity, the
// outcome, the duration and the error, but never its body or headers.
//
// A failure is a warning, and a permanent one an error. An unavailable
// dependency is logged at Debug, because it repeats for every message and the
// bus itself logs the start and the end of an outage.
func Logging(opts *LoggingOptions) handler.Middleware {
	o := *cmp.Or(opts, &LoggingOptions{})
	return func(next handler.Raw) handler.Raw {
		return func(ctx context.Context, m handler.Message[[]byte]) error {
			began, err := time.Now(), errAborted
			defer func() { o.record(ctx, &m.Meta, time.Since(began), err) }()
			err = next(ctx, m)
			return err
		}
	}
}

func (o *LoggingOptions) record(ctx context.Context, m *handler.Meta, took time.Duration, err error) {
	outcome, _ := handler.OutcomeOf(err)
	level, text := o.describe(outcome)
	log := cmp.Or(o.Logger, slog.Default())
	if !log.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{slog.String("topic", m.Topic), slog.String("subscription", m.Subscription)}
	for _, field := range [...][2]string{{"id", m.ID}, {"key", m.Key}, {"type", m.Type}, {"correlation_id", m.CorrelationID}} {
		if field[1] != "" {
			attrs = append(attrs, slog.String(field[0], safetext.Clip(field[1])))
		}
	}
	attrs = append(attrs, slog.Int("attempt", m.Attempt), slog.String("outcome", outcome.String()), slog.Duration("duration", took))
	switch {
	case outcome == handler.OutcomeIgnored:
		attrs = append(attrs, slog.String("reason", safetext.Clip(fmt.Sprint(err))))
	case err != nil:
		attrs = append(attrs, slog.String("error", safetext.Clip(fmt.Sprint(err))))
	}
	log.LogAttrs(ctx, level, text, attrs...)
}

func (o *LoggingOptions) describe(outcome handler.Outcome) (slog.Level, string) {
	switch outcome {
	case handler.OutcomeDone:
		return o.Level, "message handled"
	case handler.OutcomeIgnored:
		return o.Level, "message ignored"
	case handler.OutcomeUnavailable:
		return slog.LevelDebug, "message held back"
	case handler.OutcomePermanent:
		return slog.LevelError, "message failed"
	default:
		return slog.LevelWarn, "message failed"
	}
}
