package parker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/internal/parking"
)

const (
	// watchTime is how long after an unclean end each attempt is journalled.
	watchTime = 30 * time.Second

	// fatalStrikes is how often a message must be alone in a process that ends.
	// Once may be a kill from outside.
	fatalStrikes = 2

	// soloRetry is how long a suspect waits in its lane while another has its turn.
	soloRetry = 20 * time.Millisecond
)

// guard finds a message that kills the process, in four crashes:
//
//  1. The first leaves an owner or a lease that never said goodbye.
//  2. The next process journals each attempt before it begins, so its crash
//     leaves a few suspects.
//  3. A suspect runs alone, after a strike is written against it. A return,
//     whatever the result, clears it.
//  4. With a second strike it is fatal, and does not run again.
type guard struct {
	*Parker
	journal *journal

	alert atomic.Bool // there is a watch or a suspect

	mu         sync.Mutex
	watchUntil time.Time
	strikes    map[string]map[parking.Digest]int // by key, so that most messages need no digest
	fatal      map[*lanes.Item]bool              // running
}

func newGuard(p *Parker) *guard {
	return &guard{Parker: p, journal: newJournal(p.Lot), fatal: map[*lanes.Item]bool{}}
}

// investigate begins a watch, and learns the suspects of earlier ones.
func (g *guard) investigate(ctx context.Context) error {
	err := g.load(ctx)
	if err == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.watchUntil = time.Now().Add(watchTime)
		g.alert.Store(true)
	}
	return err
}

func (g *guard) load(ctx context.Context) error {
	suspects, err := call(ctx, g.Lot.Suspects)
	if err != nil {
		return err
	}
	strikes := map[string]map[parking.Digest]int{}
	for _, s := range suspects {
		if strikes[s.Key] == nil {
			strikes[s.Key] = map[parking.Digest]int{}
		}
		strikes[s.Key][s.Digest] = s.Strikes
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.strikes = strikes
	return nil
}

// look reports whether there is a watch, and whether a suspect is among items.
func (g *guard) look(items []*lanes.Item) (watching, suspect bool) {
	g.mu.Lock()
	watching = time.Now().Before(g.watchUntil)
	if !watching && len(g.strikes)+len(g.fatal) == 0 {
		g.alert.Store(false)
	}
	g.mu.Unlock()
	for _, it := range items {
		if _, suspect = g.suspect(it); suspect {
			break
		}
	}
	return watching, suspect
}

func (g *guard) suspect(it *lanes.Item) (s parking.Suspect, is bool) {
	s.Key = it.LaneKey()
	g.mu.Lock()
	defer g.mu.Unlock()
	if byDigest := g.strikes[s.Key]; byDigest != nil {
		s.Digest = parking.DigestOf(&it.Message)
		s.Strikes, is = byDigest[s.Digest]
	}
	return s, is
}

func (g *guard) clear(s parking.Suspect) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if delete(g.strikes[s.Key], s.Digest); len(g.strikes[s.Key]) == 0 {
		delete(g.strikes, s.Key)
	}
}

func (g *guard) setFatal(it *lanes.Item, fatal bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if delete(g.fatal, it); fatal {
		g.fatal[it] = true
		g.alert.Store(true)
	}
}

// Fatal implements dispatch.Parking.
func (p *Parker) Fatal(it *lanes.Item) bool {
	g := p.guard
	if !g.alert.Load() {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.fatal[it]
}

// Guard returns a runner that watches the attempts of inner.
func (p *Parker) Guard(inner lanes.Runner) lanes.Runner { return &guarded{p.guard, inner} }

type guarded struct {
	*guard
	inner lanes.Runner
}

func (g *guarded) Exited(job *lanes.Job) { g.inner.Exited(job) }

func (g *guarded) Run(job *lanes.Job) {
	if !g.alert.Load() {
		g.inner.Run(job)
		return
	}
	switch watching, suspect := g.look(job.Items); {
	case suspect:
		g.runOneByOne(job)
	case watching:
		g.runJournalled(job)
	default:
		g.inner.Run(job)
	}
}

func (g *guarded) runJournalled(job *lanes.Job) {
	suspects := make([]parking.Suspect, len(job.Items))
	for i, it := range job.Items {
		suspects[i] = parking.Suspect{Digest: parking.DigestOf(&it.Message), Key: it.LaneKey()}
	}
	defer g.Solo.share()()
	g.journal.begin(job.Items[0].Context(), suspects...)
	defer g.journal.end(suspects...)
	if job.Items[0].Context().Err() == nil {
		g.inner.Run(job)
	}
}

// runOneByOne narrows the job to each item in turn. It leaves the rest for
// another job after a while, so that a hand-over need not wait for them.
func (g *guarded) runOneByOne(job *lanes.Job) {
	items, results := job.Items, job.Results
	defer func() { job.Items, job.Results = items, results }()
	var stuck *lanes.Item
	began := time.Now()
	for i, it := range items {
		if stuck != nil && it.SameLane(stuck) || time.Since(began) > time.Second {
			continue
		}
		job.Items, job.Results = items[i:i+1], results[i:i+1]
		if s, is := g.suspect(it); is {
			g.runSuspect(job, s)
		} else {
			g.runJournalled(job)
		}
		if !results[i].Verdict.Finishes() {
			stuck = it
		}
	}
}

func (g *guarded) runSuspect(job *lanes.Job, s parking.Suspect) {
	it := job.Items[0]
	if s.Strikes >= fatalStrikes {
		// An operator may have given it another chance since.
		if g.load(it.Context()) != nil {
			job.Results[0].Delay = pollInterval
			return
		}
		s, _ = g.suspect(it)
	}
	if s.Strikes >= fatalStrikes {
		g.setFatal(it, true)
		defer g.setFatal(it, false)
		if g.inner.Run(job); job.Results[0].Verdict.Finishes() {
			g.clear(s)
			g.journal.end(s)
		}
		return
	}
	leave, alone := g.Solo.tryAlone()
	if !alone {
		job.Results[0].Delay = soloRetry
		return
	}
	defer leave()
	s.Digest, s.Strikes = parking.DigestOf(&it.Message), s.Strikes+1
	g.journal.begin(it.Context(), s)
	defer func() {
		g.clear(s)
		g.journal.end(s)
		g.journal.flush(it.Context()) // or the next suspect's crash would count against this one
	}()
	if it.Context().Err() == nil {
		g.inner.Run(job)
	}
}
