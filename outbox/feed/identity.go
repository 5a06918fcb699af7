package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lanebus/lanebus/internal/database"
	"github.com/lanebus/lanebus/internal/eventsource"
	"github.com/lanebus/lanebus/transports"
)

// giveSource gives the feed's source to the events that have none. It is stored
// before the first of them is sent, so that a repeat from any process is the
// same event.
func (p *publisher[E]) giveSource(ctx context.Context, msgs []transports.Message) error {
	if !p.sourceRead && slices.ContainsFunc(msgs, eventsource.Missing) {
		if err := p.readSource(ctx); err != nil {
			return fmt.Errorf("keep the events' source: %w", err)
		}
		p.sourceRead = true
	}
	if p.source != nil {
		copy(msgs, eventsource.Fill(msgs, *p.source))
	}
	return nil
}

func (p *publisher[E]) readSource(ctx context.Context) error {
	offer := eventsource.Decide(p.opts.Source, p.to)
	if offer != nil {
		if err := p.store.OfferSource(ctx, p.name, *offer); err != nil {
			return err
		}
	}
	kept, err := p.store.Source(ctx, p.name)
	if errors.Is(err, database.ErrNoRows) {
		return nil // the publisher hides its source, and will add it
	}
	if err != nil {
		return err
	}
	if offer != nil && kept != *offer {
		p.log.Warn("feed: events keep the source that the feed first used; Reset with Options.Source changes it", "kept", kept, "configured", *offer)
	}
	p.source = &kept
	return nil
}
