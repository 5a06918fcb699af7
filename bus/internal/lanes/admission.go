package lanes

import "time"

// admission keeps a window shut until the parked keys of its partition are known.
type admission struct {
	admitted bool
	knocking bool

	// trusted bounds how long an empty window stays open unchecked. RabbitMQ can
	// give an idle queue to another member and back, and say nothing.
	trusted time.Time
}

func (w *Window) open(now time.Time) bool {
	if !w.s.cfg.Parking || w.admitted && (w.count > 0 || now.Before(w.trusted)) {
		return true
	}
	w.knock()
	return false
}

func (w *Window) knock() {
	if !w.knocking && w.state == windowActive {
		w.knocking = true
		w.s.callParker()
	}
}

// Attention receives when there may be something for the parker to do: a window
// knocks, is crowded or has ended, or messages wait to be parked.
func (s *Scheduler) Attention() <-chan struct{} { return s.attention }

func (s *Scheduler) callParker() {
	select {
	case s.attention <- struct{}{}:
	default:
	}
}

// Knocking returns the windows that wait for [Window.Admit].
func (s *Scheduler) Knocking() (windows []*Window) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.windows {
		if w.knocking && w.state == windowActive {
			windows = append(windows, w)
		}
	}
	return windows
}

// Admit lets the window take messages. Once it is empty and that time is past, it knocks again.
func (w *Window) Admit(until time.Time) {
	w.s.mu.Lock()
	defer w.s.mu.Unlock()
	if w.knocking {
		w.signal()
	}
	w.admission = admission{admitted: true, trusted: until}
}

// Bar undoes Admit.
func (w *Window) Bar() {
	w.s.mu.Lock()
	defer w.s.mu.Unlock()
	w.admitted = false
}

// Active reports whether the window has been neither revoked nor lost.
func (w *Window) Active() bool {
	w.s.mu.Lock()
	defer w.s.mu.Unlock()
	return w.state == windowActive
}

// Partition returns the partition that the window is for.
func (w *Window) Partition() int { return w.partition }
