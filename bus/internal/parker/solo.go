package parker

import (
	"sync"
	"time"
)

const (
	// quietTime is the longest that a suspect waits for other handlers to end, and
	// that they wait for it. A slow handler must not stop the process.
	quietTime = 2 * time.Second

	// soloTime is the longest that other suspects wait for one.
	soloTime = time.Minute
)

// Solo lets a suspect run alone among the watched handlers of a bus, since a
// crash takes all of its subscriptions along. The zero value is ready to use.
type Solo struct {
	mu      sync.Mutex
	sharing int
	idle    chan struct{} // closed when sharing falls to 0
	turn    chan struct{} // closed when the suspect's turn ends; nil if there is none
	since   time.Time
}

// share waits for a suspect's turn to end.
func (s *Solo) share() (leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for until := time.Now().Add(quietTime); s.turn != nil; {
		turn, left := s.turn, min(time.Until(until), time.Until(s.since.Add(quietTime)))
		if left <= 0 {
			break
		}
		s.mu.Unlock()
		waitFor(turn, left)
		s.mu.Lock()
	}
	if s.sharing++; s.sharing == 1 {
		s.idle = make(chan struct{})
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.sharing--; s.sharing == 0 {
			close(s.idle)
		}
	}
}

// tryAlone reports false during another suspect's turn, and otherwise waits for
// the running handlers to end.
func (s *Solo) tryAlone() (leave func(), alone bool) {
	s.mu.Lock()
	if s.turn != nil && time.Since(s.since) < soloTime {
		s.mu.Unlock()
		return nil, false
	}
	turn, idle := make(chan struct{}), s.idle
	s.turn, s.since = turn, time.Now()
	s.mu.Unlock()
	if idle != nil {
		waitFor(idle, quietTime/2)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if close(turn); s.turn == turn {
			s.turn = nil
		}
	}, true
}

func waitFor(c <-chan struct{}, limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-c:
	case <-timer.C:
	}
}
