package parking

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// Memory is a [Store] for tests. The zero value is ready to use.
type Memory struct {
	mu   sync.Mutex
	lots map[Subscription]*memoryLot
}

// Lot implements [Store].
func (m *Memory) Lot(sub Subscription) Lot {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lots == nil {
		m.lots = map[Subscription]*memoryLot{}
	}
	if m.lots[sub] == nil {
		m.lots[sub] = &memoryLot{owners: map[int]int64{}, keys: map[string]*memoryKey{}, suspects: map[Digest]memorySuspect{}}
	}
	return m.lots[sub]
}

type memoryLot struct {
	mu       sync.Mutex
	owners   map[int]int64
	keys     map[string]*memoryKey
	suspects map[Digest]memorySuspect
}

type memorySuspect struct {
	Suspect
	at time.Time
}

type memoryKey struct {
	State
	name                                   string
	queue                                  []memoryMessage
	bytes, lastSeq, lastOwner, lastPlace   int64
	token                                  int64
	unclean                                bool
	parkedAt, due, leasedUntil, wantedTill time.Time
}

type memoryMessage struct {
	Stored
	time time.Time
}

func (k *memoryKey) leased() bool { return k.token != 0 && time.Now().Before(k.leasedUntil) }

func (k *memoryKey) isDue() bool {
	now := time.Now()
	return k.Reason != ReasonFatal && !k.leased() && !now.Before(k.due) && !now.Before(k.wantedTill)
}

func (k *memoryKey) lease(token int64, d time.Duration) {
	k.token, k.leasedUntil, k.wantedTill = token, time.Now().Add(d), time.Time{}
}

func (k *memoryKey) rest(r *Rest) { k.State, k.due, k.token = r.State, time.Now().Add(r.Delay), 0 }

func (l *memoryLot) lock() (unlock func()) {
	l.mu.Lock()
	return l.mu.Unlock
}

func (l *memoryLot) Own(_ context.Context, o Owner) (bool, error) {
	defer l.lock()()
	last := l.owners[o.Partition]
	l.owners[o.Partition] = o.Token
	return last != 0 && last != o.Token, nil
}

func (l *memoryLot) Disown(_ context.Context, o Owner) error {
	defer l.lock()()
	if l.owners[o.Partition] == o.Token {
		delete(l.owners, o.Partition)
	}
	return nil
}

func (l *memoryLot) Append(_ context.Context, appends []Append, lease time.Duration) ([]Appended, error) {
	defer l.lock()()
	results := make([]Appended, len(appends))
	for i, a := range appends {
		k := l.keys[a.Key]
		switch {
		case l.owners[a.Owner.Partition] != a.Owner.Token:
			results[i].Status = Displaced
			continue
		case k == nil && a.Park == nil:
			results[i].Status = Gone
			continue
		case k == nil:
			k = &memoryKey{name: a.Key, parkedAt: time.Now()}
			k.rest(a.Park)
			l.keys[a.Key] = k
		}
		for _, e := range k.withoutCopies(&a) {
			k.lastSeq, k.lastOwner, k.lastPlace, k.bytes = k.lastSeq+1, a.Owner.Token, e.Position, k.bytes+int64(len(e.Payload))
			k.queue = append(k.queue, memoryMessage{Stored{k.lastSeq, e.Digest, e.Payload}, e.Time})
		}
		if a.Lease != 0 && (!k.leased() || k.token == a.Lease) {
			k.lease(a.Lease, lease)
			results[i].Leased = true
		}
	}
	return results, nil
}

func (k *memoryKey) withoutCopies(a *Append) []Entry {
	isCopy := func(e Entry) bool { return e.Position <= k.lastPlace }
	if k.lastOwner != a.Owner.Token {
		stored := map[Digest]bool{}
		for _, m := range k.queue[max(0, len(k.queue)-MatchDepth):] {
			stored[m.Digest] = true
		}
		isCopy = func(e Entry) bool { return e.Redelivered && stored[e.Digest] }
	}
	entries := a.Entries
	for len(entries) > 0 && isCopy(entries[0]) {
		entries = entries[1:]
	}
	return entries
}

func (l *memoryLot) Lease(_ context.Context, r LeaseRequest) (leased []Leased, _ error) {
	defer l.lock()()
	room := map[Reason]int{ReasonBusy: r.Busy, ReasonFailing: r.Failing}
	due := slices.DeleteFunc(slices.Collect(maps.Values(l.keys)), func(k *memoryKey) bool { return !k.isDue() })
	slices.SortFunc(due, func(a, b *memoryKey) int { return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.name, b.name)) })
	for _, k := range due {
		if room[k.Reason] > 0 {
			room[k.Reason]--
			leased = append(leased, Leased{Key: k.name, State: k.State, Unclean: k.unclean || k.token != 0})
			k.unclean = false
			k.lease(r.Token, r.Duration)
		}
	}
	return leased, nil
}

func (l *memoryLot) Sync(_ context.Context, steps []Step, lease time.Duration) ([]Synced, error) {
	defer l.lock()()
	results := make([]Synced, len(steps))
	for i, step := range steps {
		k := l.keys[step.Key]
		if k == nil || k.token != step.Token {
			results[i].Status = Displaced
			continue
		}
		for len(k.queue) > 0 && k.queue[0].Seq <= step.Done {
			k.bytes -= int64(len(k.queue[0].Payload))
			k.queue[0], k.State = memoryMessage{}, State{Reason: ReasonBusy}
			k.queue = k.queue[1:]
		}
		switch {
		case len(k.queue) == 0:
			delete(l.keys, step.Key)
			maps.DeleteFunc(l.suspects, func(_ Digest, s memorySuspect) bool { return s.Key == step.Key })
			results[i].Status = Gone
		case step.Release != nil:
			k.rest(step.Release)
		default:
			k.leasedUntil = time.Now().Add(lease)
			results[i] = Synced{Wanted: time.Now().Before(k.wantedTill), Messages: k.read(step.Read)}
		}
	}
	return results, nil
}

func (k *memoryKey) read(r Range) (found []Stored) {
	for _, m := range k.queue[min(max(r.After-k.queue[0].Seq+1, 0), int64(len(k.queue))):] {
		if len(found) >= r.Count || r.Bytes <= 0 {
			break
		}
		found, r.Bytes = append(found, m.Stored), r.Bytes-len(m.Payload)
	}
	return found
}

func (l *memoryLot) Journal(_ context.Context, begin []Suspect, end []Digest) error {
	defer l.lock()()
	for _, s := range begin {
		l.suspects[s.Digest] = memorySuspect{s, time.Now()}
	}
	for _, d := range end {
		delete(l.suspects, d)
	}
	return nil
}

func (l *memoryLot) Suspects(context.Context) (all []Suspect, _ error) {
	defer l.lock()()
	maps.DeleteFunc(l.suspects, func(_ Digest, s memorySuspect) bool { return time.Since(s.at) > SuspectRetention })
	for _, s := range l.suspects {
		all = append(all, s.Suspect)
	}
	return all, nil
}
