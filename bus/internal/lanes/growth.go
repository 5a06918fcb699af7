package lanes

// grow doubles a full window if listeners have nothing to do, or one key fills it. Its
// messages then belong to a few keys, and those of others may be next in the partition.
func (w *Window) grow() bool {
	s := w.s
	if w.count >= w.ceiling {
		return false
	}
	if s.paused || w.outOfBytes() || !s.starved() && !w.filledByOneKey() {
		w.cramped, s.cramped = true, true
		return false
	}
	w.limit = min(2*w.limit, w.ceiling)
	return true
}

// filledByOneKey reports that the oldest message's key has three quarters of the window.
// That key keeps one listener at work, where the partition's share is more, and other
// partitions' backlogs may keep the rest from falling idle for as long as they last.
func (w *Window) filledByOneKey() bool {
	if len(w.s.windows) >= w.s.cfg.Listeners {
		return false
	}
	for oldest := range w.items() {
		return oldest.lane != nil && 4*oldest.lane.size >= 3*w.count
	}
	return false
}

// starved reports that there are fewer jobs, running or ready, than listeners.
func (s *Scheduler) starved() bool {
	return s.running+s.readyJobs() < s.cfg.Listeners
}

func (s *Scheduler) readyJobs() int { return min(s.ready.lanes, s.ready.items/s.cfg.BatchSize) }

// inviteCramped asks for the messages that were refused while every listener had
// work, or other windows had the bytes. No message may finish in such a window,
// so nothing else would.
func (s *Scheduler) inviteCramped() {
	if !s.cramped || s.paused {
		return
	}
	s.cramped = false
	for w := range s.windows {
		if w.cramped {
			w.cramped = false
			w.signal()
		}
	}
}
