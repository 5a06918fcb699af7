package checkpoints

import (
	"context"
	"time"

	"github.com/lanebus/lanebus/internal/database"
)

// Heartbeat starts the runner's lease afresh, and returns the feed's live
// runners, oldest first. One whose lease had ended counts as new, so that it
// does not push aside the one that took over.
func (s *Store) Heartbeat(ctx context.Context, feed, runner string, lease time.Duration) ([]string, error) {
	_, err := s.exec(ctx, s.DB, `INSERT INTO {runners} AS r (feed, runner, joined_at, alive_until) VALUES ($1, $2, {now}, {now} + $3)
		ON CONFLICT (feed, runner) DO UPDATE SET alive_until = excluded.alive_until,
			joined_at = CASE WHEN r.alive_until > excluded.joined_at THEN r.joined_at ELSE excluded.joined_at END`,
		feed, runner, lease.Microseconds())
	if err != nil {
		return nil, err
	}
	ctx, cancel := Bounded(ctx)
	defer cancel()
	return database.Values[string](ctx, s.DB, s.fill(
		`SELECT runner FROM {runners} WHERE feed = $1 AND (alive_until > {now} OR runner = $2) ORDER BY joined_at, runner`), feed, runner)
}

// Leave ends the runner's lease, which frees its segments, and forgets the dead.
func (s *Store) Leave(ctx context.Context, feed, runner string) error {
	_, err := s.exec(ctx, s.DB, `DELETE FROM {runners} WHERE feed = $1 AND (runner = $2 OR alive_until <= {now})`, feed, runner)
	return err
}
