package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

// What a member reports to the health check.
const (
	subjectCommits     = "commits are failing"
	subjectCoordinator = "the group's coordinator does not answer"
	subjectFetches     = "a partition cannot be read"
	subjectRebalance   = "the group cannot be joined"
)

var errSessionOver = errors.New("the member has left")

// session is one call of Consume: one member of the group, from joining to leaving.
type session struct {
	*consumer
	sub     transports.Subscription
	member  transports.Member
	group   *membership
	fetcher *fetcher
	gate    *redriveGate
	topics  []string // the subscription's, then its redrives
	watch   topicWatch

	metadata metadataLimit

	// end loses whatever the session still owns.
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	generation succession // keepAssigned's alone

	rejoin    chan struct{}
	commitNow chan struct{}
	released  chan struct{} // an assignment has been given up

	mu          sync.Mutex
	assignments map[topicPartition]*assignment
	sizes       map[string]int // of the topics, as of the last rebalance
	round       int            // odd during a rebalance
	lease       *time.Timer
	expiry      time.Time
	stopping    bool
}

// Consume is one session, as [transports.Transport] describes it.
func (co *consumer) Consume(ctx context.Context, sub transports.Subscription, member transports.Member) error {
	s := &session{
		consumer: co, sub: sub, member: member, group: newMembership(co, sub.Group()),
		topics:      []string{sub.Topic, redriveTopic(sub)},
		assignments: map[topicPartition]*assignment{}, sizes: map[string]int{},
		rejoin: make(chan struct{}, 1), commitNow: make(chan struct{}, 1), released: make(chan struct{}, 1),
	}
	err := s.findTopics(ctx)
	if err == nil {
		err = s.run(ctx)
	}
	if ctx.Err() != nil && len(s.assignments) == 0 { // nothing was left unsettled
		err = nil
	}
	return wrap(err)
}

func (s *session) findTopics(ctx context.Context) error {
	if err := checkSupported(s.sub.Config, s.sub.Queue); err != nil {
		return err
	}
	layouts, err := s.cluster.existing(ctx, s.topics...)
	if err != nil {
		return err
	}
	s.watch = newTopicWatch(s.cluster, layouts...)
	for _, l := range layouts {
		s.sizes[l.name] = len(l.leaders)
	}
	// Deleting a topic deletes its offsets, so only this process can still tell.
	for _, l := range layouts {
		before, known := s.topicIDs.Swap(groupTopic{s.sub.Group(), l.name}, l.id)
		switch {
		case !known || !replaced(before.(sarama.Uuid), l.id):
		case l.name == s.sub.Topic:
			for partition := range l.leaders {
				s.member.Gap(partition, 0, 0)
			}
		default:
			s.member.Gap(sideChannel(0), 0, 0)
		}
	}
	return nil
}

func (s *session) run(ctx context.Context) error {
	// The session outlives ctx: it must stay in the group until its last commit.
	bound, unbind := s.cluster.bind(context.WithoutCancel(ctx))
	defer unbind()
	life, end := context.WithCancelCause(bound)
	s.end = end
	s.guardRedrives(life)
	s.fetcher = s.source.newFetcher(life, func(err error) { s.member.Trouble(subjectFetches, err) })
	for _, work := range [...]func(context.Context){s.keepAssigned, s.keepAlive, s.keepCommitted, s.watchTopics, s.watchDeadLetters} {
		s.workers.Go(func() { work(life) })
	}

	select {
	case <-ctx.Done():
		s.stop(life)
	case <-life.Done():
	}
	end(errSessionOver)
	s.workers.Wait()
	s.fetcher.close()
	if s.lease != nil {
		s.lease.Stop()
	}
	s.group.leave(ctx)
	if cause := context.Cause(life); !errors.Is(cause, errSessionOver) {
		return cause
	}
	return nil
}

func (s *session) stop(life context.Context) {
	s.mu.Lock()
	s.stopping = true
	s.mu.Unlock()
	limit := s.sub.DrainTimeout + transports.SettleTimeout - leaveTimeout - time.Second
	overdue := time.AfterFunc(limit, func() { s.end(fmt.Errorf("the last commit was not recorded within %v", limit)) })
	defer overdue.Stop()
	s.releaseAll(life)
}

// releaseAll revokes every assignment, and waits until each is drained and committed.
func (s *session) releaseAll(life context.Context) {
	poll := time.NewTicker(commitInterval) // two may wait for the one signal
	defer poll.Stop()
	for life.Err() == nil {
		assignments := s.owned()
		if len(assignments) == 0 {
			return
		}
		for _, a := range assignments {
			a.revoke()
		}
		select {
		case <-s.released:
		case <-poll.C:
		case <-life.Done():
		}
	}
}

func (s *session) owned() []*assignment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.assignments))
}

// apply revokes the assignments that are no longer assigned, and starts the new ones.
func (s *session) apply(life context.Context, assigned []topicPartition) error {
	gained := slices.DeleteFunc(slices.Clone(assigned), func(tp topicPartition) bool { return !slices.Contains(s.topics, tp.topic) })
	for _, a := range s.owned() {
		if !slices.Contains(assigned, a.at) {
			a.revoke()
		}
		gained = slices.DeleteFunc(gained, func(tp topicPartition) bool { return tp == a.at })
	}
	if len(gained) == 0 {
		return nil
	}
	commits, err := s.cluster.committed(life, s.sub.Group(), gained...)
	if err != nil {
		return err
	}
	starts := map[topicPartition]checkpoint{}
	epochs := map[topicPartition]int32{}
	var unread []topicPartition
	for _, tp := range gained {
		found, ok := commits[tp]
		if !ok {
			found, ok = s.lastCommits.recall(s.sub.Group(), tp, s.watch.ids[tp.topic])
		}
		start, stale := found.checkpoint(topicTag(s.watch.ids[tp.topic]))
		if starts[tp], epochs[tp] = start, found.position(start).epoch; !ok || stale {
			unread = append(unread, tp)
		}
	}
	oldest, err := s.cluster.oldest(life, unread...)
	if err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping || life.Err() != nil {
		return nil
	}
	var streams []*stream
	for _, tp := range gained {
		first, isUnread := oldest[tp]
		if isUnread {
			starts[tp], epochs[tp] = checkpoint{high: first}, noEpoch
		}
		a := newAssignment(tp, s.watch.ids[tp.topic], s.sub, s.member, &s.metadata, starts[tp], epochs[tp])
		if old, stale := commits[tp]; stale && isUnread {
			s.member.Gap(a.number, max(old.offset, first), first)
		}
		a.recorded = commits[tp]
		s.assignments[tp], streams = a, append(streams, a.stream)
	}
	s.fetcher.add(streams...)
	for _, tp := range gained {
		a := s.assignments[tp]
		s.workers.Go(func() {
			a.run(life, s.fetcher)
			signal(s.commitNow)
		})
	}
	return nil
}
