package watermill

import (
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
)

var (
	errNacked   = errors.New("watermill: the message was nacked")
	errStopping = handler.Unavailable(errors.New("watermill: the subscription is ending"))
)

// output turns one subscription's handler calls into a Watermill channel.
type output struct {
	bus  *bus.Bus
	life context.Context //nolint:containedctx // Subscribe's context is the subscription's life
	stop context.CancelFunc

	sending  sync.RWMutex // keeps the channel from closing under a sender
	messages chan *message.Message
}

// run closes the channel only after the drain, because a Router then closes the
// publisher that its running handlers need.
func (o *output) run() {
	_ = o.bus.Run(o.life) // it fails only on a bus that is closed or running, and this one is private
	o.stop()
	o.sending.Lock()
	defer o.sending.Unlock()
	close(o.messages)
}

func (o *output) handle(ctx context.Context, m handler.Message[[]byte]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	msg := toWatermill(bus.Pack(m))
	msg.SetContext(ctx)
	if err := o.send(ctx, msg); err != nil {
		return err
	}
	// After a timeout or a lost partition the key still waits for the receiver,
	// as it would for a handler. Only the end of a stop gives up on it.
	for _, giveUp := range [...]context.Context{ctx, o.life} {
		select {
		case <-msg.Acked():
			return nil
		case <-msg.Nacked():
			return errNacked
		case <-giveUp.Done():
		}
	}
	return errStopping
}

func (o *output) send(ctx context.Context, msg *message.Message) error {
	o.sending.RLock()
	defer o.sending.RUnlock()
	if o.life.Err() != nil {
		return errStopping
	}
	select {
	case o.messages <- msg:
		return nil
	case <-o.life.Done():
		return errStopping
	case <-ctx.Done():
		// Nobody has seen the message, so this was no attempt.
		return handler.Unavailable(errors.New("watermill: nothing reads the subscription's channel"))
	}
}
