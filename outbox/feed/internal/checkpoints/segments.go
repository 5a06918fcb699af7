package checkpoints

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/lanebus/lanebus/internal/database"
)

// ErrFenced says that a [Hold] is out of date.
var ErrFenced = errors.New("the segment was taken over or reset")

// Hold is the right to move one segment's checkpoint on from Position. Every
// take-over and reset changes the token, which voids older holds.
type Hold struct {
	Feed     string
	Segment  int64
	Token    string
	Position int64
}

// Segment is a checkpoint as it is stored.
type Segment struct {
	Hold

	// Runner is empty unless a live one has the segment.
	Runner  string
	Trouble string
}

// Segments returns the feed's checkpoints in order, or none if it is new.
func (s *Store) Segments(ctx context.Context, feed string) ([]Segment, error) {
	ctx, cancel := Bounded(ctx)
	defer cancel()
	var all []Segment
	err := s.DB.Query(ctx, func(row database.Row) error {
		g := Segment{Hold: Hold{Feed: feed}}
		err := row.Scan(&g.Segment, &g.Token, &g.Position, &g.Runner, &g.Trouble)
		all = append(all, g)
		return err
	}, s.fill(`SELECT s.segment, s.token, s.position, coalesce(r.runner, ''), s.trouble FROM {segments} s
		LEFT JOIN {runners} r ON r.feed = s.feed AND r.runner = s.runner AND r.alive_until > {now}
		WHERE s.feed = $1 ORDER BY s.segment`), feed)
	return all, err
}

// Create gives a feed its checkpoints, unless it has some.
func (s *Store) Create(ctx context.Context, feed string, segments int, position int64) error {
	ctx, cancel := Bounded(ctx)
	defer cancel()
	return database.InTx(ctx, s.DB, func(tx database.Tx) error {
		for segment := range int64(segments) {
			// Whoever inserts the first row decides how many there are.
			inserted, err := s.exec(ctx, tx, `INSERT INTO {segments} (feed, segment, position) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
				feed, segment, position)
			if err != nil || inserted == 0 {
				return err
			}
		}
		return nil
	})
}

// Reset replaces the feed's checkpoints. It waits for batches in progress, and
// none starts until tx ends.
func (s *Store) Reset(ctx context.Context, tx database.Tx, feed string, segments int, position int64) error {
	for segment := range int64(segments) {
		_, err := s.exec(ctx, tx, `INSERT INTO {segments} (feed, segment, position, token) VALUES ($1, $2, $3, $4)
			ON CONFLICT (feed, segment) DO UPDATE SET position = excluded.position, token = excluded.token, runner = '', trouble = ''`,
			feed, segment, position, rand.Text())
		if err != nil {
			return err
		}
	}
	_, err := s.exec(ctx, tx, `DELETE FROM {segments} WHERE feed = $1 AND segment >= $2`, feed, int64(segments))
	return err
}

// Take gives the segment to runner. It returns [ErrFenced] if the segment has
// changed hands since it was seen, or is in the middle of a transaction.
func (s *Store) Take(ctx context.Context, seen Hold, runner string) (Hold, error) {
	ctx, cancel := Bounded(ctx)
	defer cancel()
	hold := Hold{Feed: seen.Feed, Segment: seen.Segment, Token: rand.Text()}
	err := database.Get(ctx, s.DB, []any{&hold.Position}, s.fill(`UPDATE {segments} SET runner = $4, token = $5, trouble = ''
		WHERE feed = $1 AND segment = (SELECT segment FROM {segments} WHERE feed = $1 AND segment = $2 AND token = $3 {unless locked})
		RETURNING position`), seen.Feed, seen.Segment, seen.Token, runner, hold.Token)
	if errors.Is(err, database.ErrNoRows) {
		err = ErrFenced
	}
	return hold, err
}

// Advance moves the checkpoint. It compares the position too, so a holder that
// never heard that its last commit succeeded cannot apply those events again.
func (s *Store) Advance(ctx context.Context, q database.Querier, h Hold, to int64) error {
	return s.update(ctx, q, h, `position = $5, trouble = ''`, to)
}

// Report stores what keeps the segment from moving, or "" for nothing.
func (s *Store) Report(ctx context.Context, h Hold, trouble string) error {
	return s.update(ctx, s.DB, h, `trouble = $5`, trouble)
}

// Release frees the segment for another runner.
func (s *Store) Release(ctx context.Context, h Hold) error {
	return s.update(ctx, s.DB, h, `runner = $5`, "")
}

func (s *Store) update(ctx context.Context, q database.Querier, h Hold, set string, value any) error {
	changed, err := s.exec(ctx, q, `UPDATE {segments} SET `+set+` WHERE feed = $1 AND segment = $2 AND token = $3 AND position = $4`,
		h.Feed, h.Segment, h.Token, h.Position, value)
	if err == nil && changed == 0 {
		return ErrFenced
	}
	return err
}
