package lanes

import "time"

// lockSpin is about the longest that the mutex is held for one offer or one batch.
const lockSpin = 50 * time.Microsecond

// maxLockSpins ends the spin in a testing/synctest bubble, whose clock stands still.
const maxLockSpins = 1 << 13

// After its first tries, a listener tries only once in listenerStride spins, about 15 µs.
// Two that alternate pass the scheduler's state between their cores for every message,
// which is slower than taking turns when the cores share no cache.
const firstTries, offerStride, listenerStride = 8, 1, 512

// lockAhead tries for the mutex for a while before it queues. A transport or a quick
// listener that slept would leave its core idle for longer than the mutex is held.
// It returns how long it waited.
func (s *Scheduler) lockAhead(stride int) time.Duration {
	if s.mu.TryLock() {
		return 0
	}
	began := time.Now()
	for spins := 1; ; spins++ {
		if (spins <= firstTries || spins%stride == 0) && s.mu.TryLock() {
			break
		}
		if spins == maxLockSpins || time.Since(began) > lockSpin {
			s.mu.Lock()
			break
		}
	}
	return time.Since(began)
}

// A listener is quick if its last lap of lapMessages took at most quickPace for each.
const (
	lapMessages = 64
	quickPace   = time.Microsecond
)

// lap is a listener's measure of its own pace.
type lap struct {
	began    time.Time
	messages int
	quick    bool
}

// lockAfter takes the mutex for a listener that has run its job. Only a quick one
// spins: beside any real work, sleeping costs little and spares the CPU.
func (s *Scheduler) lockAfter(job *Job) {
	l := &job.lap
	if l.messages += len(job.Items); l.messages >= lapMessages {
		now := time.Now()
		*l = lap{began: now, quick: now.Sub(l.began) <= quickPace*time.Duration(l.messages)}
	}
	if !l.quick {
		s.mu.Lock()
	} else if waited := s.lockAhead(listenerStride); waited > 0 {
		l.began = l.began.Add(waited)
	}
}
