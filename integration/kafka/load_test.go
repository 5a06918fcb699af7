package kafka_test

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

// load keeps publishers and two members at work while a test breaks the brokers.
type load struct {
	*rig
	checker   *checker.Checker
	members   []*member
	confirmed []atomic.Int64 // by publisher
	stop      func()
}

func (r *rig) startLoad() *load {
	l := &load{rig: r, checker: checker.New(), confirmed: make([]atomic.Int64, 4)}
	for _, name := range []string{"one", "two"} {
		l.members = append(l.members, r.join(joining{handle: func(_ context.Context, m message) error {
			var sent checker.Message
			err := json.Unmarshal(m.Data, &sent)
			l.checker.Handled(name, sent)
			return err
		}}))
	}
	ctx, cancel := context.WithCancel(r.Context())
	var publishers sync.WaitGroup
	for i := range l.confirmed {
		publishers.Go(func() { l.publish(ctx, i) })
	}
	l.stop = func() {
		cancel()
		publishers.Wait()
	}
	r.Cleanup(l.stop)
	return l
}

// publish gives up early and often, so that doubtful batches lie among confirmed ones.
func (l *load) publish(ctx context.Context, publisher int) {
	pace := time.NewTicker(20 * time.Millisecond)
	defer pace.Stop()
	for seq := 1; ctx.Err() == nil; seq++ {
		<-pace.C
		var sent []checker.Message
		var msgs []transports.Message
		for key := range 16 {
			m := checker.Message{Key: strconv.Itoa(publisher*100 + key), Seq: seq}
			body, _ := json.Marshal(m)
			sent, msgs = append(sent, m), append(msgs, transports.Message{Topic: l.topic.Name, Key: m.Key, Body: body})
		}
		brief, cancel := context.WithTimeout(ctx, time.Duration(publisher+1)*time.Second)
		err := l.transport.Publish(brief, msgs)
		cancel()
		for i, result := range transports.Results(len(msgs), err) {
			l.checker.Published(result.Fate, sent[i])
		}
		if err == nil {
			l.confirmed[publisher].Add(1)
		}
	}
}

func (l *load) awaitProgress() {
	l.Helper()
	for i := range l.confirmed {
		before := l.confirmed[i].Load()
		l.await("publishing to go on", func() bool { return l.confirmed[i].Load() > before+10 })
	}
}

func (l *load) verify() {
	l.Helper()
	l.stop()
	testenv.Eventually(l.T, "every confirmed message", l.checker.Pending)
	for _, m := range l.members {
		m.awaitHealth("")
	}
	l.awaitWaiting(0)
	l.Logf("%+v", l.checker.Verify(l.T, checker.Rules{}))
}
