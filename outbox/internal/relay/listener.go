package relay

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/internal/sqlstore"
)

// listener turns the database's notifications into hints.
type listener struct{ listening atomic.Bool }

func (l *listener) run(ctx context.Context, listen sqlstore.Listen, c Config) {
	for failures := 1; ; failures++ {
		err := listen(ctx, func() {
			l.listening.Store(true)
			Signal(c.Wake)
		})
		if l.listening.Swap(false) {
			failures = 1
		}
		if errors.Is(err, errors.ErrUnsupported) {
			c.Logger.Info("outbox: the relay polls, because it cannot listen", "reason", err)
			return
		}
		if failures == 1 && ctx.Err() == nil {
			c.Logger.Info("outbox: the relay polls until it can listen again", "reason", err)
		}
		if !backoff.Reconnect.Wait(ctx, failures) {
			return
		}
	}
}

// Signal leaves a hint in ch unless one is waiting.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
