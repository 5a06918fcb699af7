// Posts fans each post out to notifications, search and analytics, and shows
// that the three do not affect each other. Analytics is slow: it alone falls
// behind, and its TTL drops stale counts. One post is poison to search: it alone
// dead-letters that post, and gets it again once its indexer is mended.
//
// It runs in memory, or on the broker that BUS_URL names.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/examples/internal/demo"
	"github.com/lanebus/lanebus/handler"
	_ "github.com/lanebus/lanebus/transports/all"
)

const (
	postCount  = 200
	poisonPost = 42

	postEvery = 10 * time.Millisecond
	countTime = 50 * time.Millisecond // analytics manages 20 posts a second, of 100
	countTTL  = 2 * time.Second
)

// Post is something that a user wrote.
type Post struct {
	ID     int    `json:"id"`
	Author string `json:"author"`
	Text   string `json:"text"`
}

type app struct {
	bus    *bus.Bus
	posts  bus.Topic[Post]
	board  *board
	mended atomic.Bool
}

func main() {
	topic := flag.String("topic", "posts-"+demo.RunID(), "a topic that has not been used")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	err := run(ctx, *topic)
	cancel()
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, topic string) error {
	quiet := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	b, err := bus.Open(ctx, demo.BusURL(), &bus.Options{Logger: quiet})
	if err != nil {
		return err
	}
	defer b.Close()
	a := &app{bus: b, board: newBoard(b), posts: bus.Topic[Post]{
		Name: topic, Partitions: 2, Key: func(p Post) string { return p.Author },
	}}
	if err := a.subscribe(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.Run(ctx) })
	group.Go(func() error { return errors.Join(a.play(ctx), b.Close()) })
	return group.Wait()
}

func (a *app) subscribe(ctx context.Context) error {
	notify := func(context.Context, handler.Message[Post]) error { return nil }
	index := func(_ context.Context, m handler.Message[Post]) error {
		if strings.Contains(m.Data.Text, "☠") && !a.mended.Load() {
			return errors.New("the indexer cannot split this text into words")
		}
		return nil
	}
	count := func(context.Context, handler.Message[Post]) error {
		time.Sleep(countTime)
		return nil
	}
	return errors.Join(
		a.posts.Subscribe(ctx, a.bus, "notifications", notify, nil),
		a.posts.Subscribe(ctx, a.bus, "search", index, &bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 3}}),
		a.posts.Subscribe(ctx, a.bus, "analytics", count, &bus.SubscribeOptions{ListenerCount: 1, TTL: countTTL}),
	)
}

func joined(l admin.Lag) bool { return l.Members > 0 }
func sawAll(l admin.Lag) bool {
	return l.Local.Handled+l.Local.Expired+l.Local.DeadLettered >= postCount
}
func finishedAll(l admin.Lag) bool {
	return l.Local.Handled+l.Local.Expired >= postCount && l.Waiting == 0
}

func (a *app) play(ctx context.Context) error {
	fmt.Printf("Sending %d posts to %s. Analytics is slow, and drops counts older than %v.\n", postCount, a.posts.Name, countTTL)
	if err := a.board.await(ctx, joined); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.publish(groupCtx) })
	group.Go(func() error { return a.board.await(groupCtx, sawAll) })
	if err := group.Wait(); err != nil {
		return err
	}
	if err := a.redrive(ctx); err != nil {
		return err
	}
	if err := a.board.await(ctx, finishedAll); err != nil {
		return err
	}
	a.board.summarize()
	return nil
}

func (a *app) publish(ctx context.Context) error {
	const burst = 10
	ticker := time.NewTicker(burst * postEvery)
	defer ticker.Stop()
	var batch []Post
	for id := 1; id <= postCount; id++ {
		post := Post{ID: id, Author: fmt.Sprint("user-", id%20), Text: "hello"}
		if id == poisonPost {
			post.Text = "☠"
		}
		if batch = append(batch, post); len(batch) == burst || id == postCount {
			if err := a.posts.Publish(ctx, a.bus, batch...); err != nil {
				return err
			}
			batch = nil
			<-ticker.C
		}
	}
	return nil
}

// redrive does what `lanebus dead list` and `lanebus dead redrive` do.
func (a *app) redrive(ctx context.Context) error {
	search := admin.Subscription{Topic: a.posts.Name, Name: "search"}
	for letter, err := range admin.DeadLetters(ctx, a.bus, search, nil) {
		if err != nil {
			return err
		}
		a.board.say("Search gave up on %s after %d attempts: %s.", letter.Data, letter.Attempts, letter.Error)
	}
	a.mended.Store(true)
	n, err := admin.Redrive(ctx, a.bus, search, nil)
	if err != nil {
		return err
	}
	a.board.say("The indexer is mended. Redriven to search alone: %d.", n)
	return nil
}
