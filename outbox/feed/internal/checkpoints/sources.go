package checkpoints

import (
	"context"

	"github.com/lanebus/lanebus/internal/database"
)

const insertSource = `INSERT INTO {sources} (feed, source) VALUES ($1, $2) ON CONFLICT (feed) DO `

// OfferSource stores the source of a feed's public events, unless it has one.
func (s *Store) OfferSource(ctx context.Context, feed, source string) error {
	_, err := s.exec(ctx, s.DB, insertSource+`NOTHING`, feed, source)
	return err
}

// ReplaceSource stores a source whether or not the feed has one.
func (s *Store) ReplaceSource(ctx context.Context, tx database.Tx, feed, source string) error {
	_, err := s.exec(ctx, tx, insertSource+`UPDATE SET source = excluded.source`, feed, source)
	return err
}

// Source returns the stored source, which may be empty, or [database.ErrNoRows].
func (s *Store) Source(ctx context.Context, feed string) (string, error) {
	ctx, cancel := Bounded(ctx)
	defer cancel()
	return database.Value[string](ctx, s.DB, s.fill(`SELECT source FROM {sources} WHERE feed = $1`), feed)
}
