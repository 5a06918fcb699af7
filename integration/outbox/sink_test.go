package outbox_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports"
)

// note is the seq-th message of a key, from 1. Its ID is the key and seq: "A1".
func note(topic, key string, seq int) transports.Message {
	return transports.Message{Topic: topic, Key: key, ID: key + strconv.Itoa(seq), Body: []byte(strconv.Itoa(seq))}
}

// notes returns depth messages for each of keys keys, taking turns.
func notes(topic string, keys, depth int) []transports.Message {
	var msgs []transports.Message
	for seq := 1; seq <= depth; seq++ {
		for key := range keys {
			msgs = append(msgs, note(topic, fmt.Sprintf("%s-%d-", topic, key), seq))
		}
	}
	return msgs
}

// sink stands for a broker whose answers a test decides, and records what it stores.
type sink struct {
	t testing.TB

	mu      sync.Mutex
	refuse  func(transports.Message) error
	stored  []transports.Message
	changed chan struct{}
}

func newSink(t testing.TB) *sink { return &sink{t: t, changed: make(chan struct{}, 1)} }

func (s *sink) refusing(refuse func(transports.Message) error) *sink {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refuse = refuse
	return s
}

func (s *sink) Publish(_ context.Context, msgs ...transports.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	failure, failed := transports.Fail(len(msgs), transports.Stored, nil), false
	keys := map[string]bool{}
	for i, m := range msgs {
		if m.Key != "" && keys[m.Key] {
			s.t.Errorf("%s was sent before its forerunner was confirmed", m.ID)
		}
		keys[m.Key] = true
		if s.refuse != nil {
			if err := s.refuse(m); err != nil {
				failure.Results[i], failed = transports.Result{Fate: transports.Refused, Err: err}, true
				continue
			}
		}
		s.stored = append(s.stored, m)
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
	if failed {
		return failure
	}
	return nil
}

func (s *sink) all() []transports.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stored[:len(s.stored):len(s.stored)]
}

// await returns what is stored, once that is n messages or more.
func (s *sink) await(n int) []transports.Message {
	s.t.Helper()
	for len(s.all()) < n {
		select {
		case <-s.changed:
		case <-time.After(waitLimit):
			s.t.Fatalf("%d messages came, want %d", len(s.all()), n)
		}
	}
	return s.all()
}

// ids lists what is stored, in order.
func (s *sink) ids() string {
	var ids []string
	for _, m := range s.all() {
		ids = append(ids, m.ID)
	}
	return strings.Join(ids, " ")
}

// judge checks that n distinct notes came, each key's in order, with few enough repeats.
func (s *sink) judge(n, maxRepeats int) {
	s.t.Helper()
	last, distinct, repeats := map[string]int{}, 0, 0
	for _, m := range s.all() {
		seq := got(strconv.Atoi(string(m.Body)))(s.t)
		if seq <= last[m.Key] {
			repeats++
			continue
		}
		equal(s.t, "the next of key "+m.Key, seq, last[m.Key]+1)
		last[m.Key] = seq
		distinct++
	}
	equal(s.t, "distinct messages", distinct, n)
	if repeats > maxRepeats {
		s.t.Fatalf("%d repeats, want %d at most", repeats, maxRepeats)
	}
}

// gate holds each publish back until it is opened.
type gate struct {
	to      bus.Publisher
	entered chan struct{}
	opened  chan struct{}
	open    func()
}

func newGate(to bus.Publisher) *gate {
	g := &gate{to: to, entered: make(chan struct{}, 1), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *gate) Publish(ctx context.Context, msgs ...transports.Message) error {
	select {
	case g.entered <- struct{}{}:
	default:
	}
	select {
	case <-g.opened:
		return g.to.Publish(ctx, msgs...)
	case <-ctx.Done():
		return ctx.Err()
	}
}
