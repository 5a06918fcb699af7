package feed_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/outbox/feed"
)

func TestEveryFaultOfADeclarationIsNamedAtOnce(t *testing.T) {
	_, publisher := feed.NewPublisher[*sql.Tx, int](nil, "a b", nil, nil, nil,
		&feed.Options{Segments: 2, StartAfter: -1, BatchSize: -1, PollInterval: -1, Lease: 10})
	_, projection := feed.NewProjection[*sql.Tx, int](&feed.Store[*sql.Tx]{}, "view", nil, nil, &feed.Options{Segments: 257})
	text := fmt.Sprint(errors.Join(publisher, projection))
	for _, want := range []string{
		"publisher is nil", "translation is nil", "a publisher has one", "StartAfter is -1", "BatchSize is -1", "PollInterval is -1ns",
		"Lease is 10ns", "the store is not", "source is nil", "the name must be", "handler is nil", "Segments is 257",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

// faultySource is a user's own source.
type faultySource func() []feed.Event[int]

func (s faultySource) Read(context.Context, int64, int) ([]feed.Event[int], error) { return s(), nil }
func (faultySource) Head(context.Context) (int64, error)                           { return 3, nil }

func TestFaultySourceMovesNothingAndCatchUpSaysWhy(t *testing.T) {
	for want, source := range map[string]faultySource{
		"position 2 after 3": func() []feed.Event[int] { return []feed.Event[int]{{Position: 3}, {Position: 2}} },
		"position 0 after 0": func() []feed.Event[int] { return make([]feed.Event[int], 1) },
		"panic: no":          func() []feed.Event[int] { panic("no") },
	} {
		synctest.Test(t, func(t *testing.T) {
			db, store, _ := openStore(t.Context())
			defer db.Close()
			f, err := feed.NewProjection(store, "view", source, func(context.Context, *sql.Tx, feed.Event[int]) error { return nil }, nil)
			check(err)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			ended := make(chan error)
			go func() { ended <- f.Run(ctx) }()
			err = f.CatchUp(ctx)
			if text := fmt.Sprint(err); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(text, "position 0 of 3") || !strings.Contains(text, want) {
				t.Errorf("got %v, want %q", err, want)
			}
			check(<-ended)
		})
	}
}
