package parking

import (
	"context"
	"maps"
	"slices"
	"time"
)

func (l *memoryLot) Keys(context.Context) ([]string, error) {
	defer l.lock()()
	return slices.Collect(maps.Keys(l.keys)), nil
}

func (l *memoryLot) Status(_ context.Context, owners []Owner) (u Usage, displaced []Owner, _ error) {
	defer l.lock()()
	for _, o := range owners {
		if l.owners[o.Partition] != o.Token {
			displaced = append(displaced, o)
		}
	}
	for _, k := range l.keys {
		u.Keys, u.Messages, u.Bytes = u.Keys+1, u.Messages+int64(len(k.queue)), u.Bytes+k.bytes
		switch k.Reason {
		case ReasonFailing:
			u.Failing++
		case ReasonFatal:
			u.Fatal++
		}
		if k.isDue() {
			u.Due++
		}
		if first := k.queue[0].time; u.Oldest.IsZero() || first.Before(u.Oldest) {
			u.Oldest = first
		}
	}
	return u, displaced, nil
}

func (l *memoryLot) Wake(_ context.Context, key string) (bool, error) {
	defer l.lock()()
	k := l.keys[key]
	if k != nil {
		l.wake(k)
	}
	return k != nil, nil
}

func (l *memoryLot) WakeAll(_ context.Context, fatal bool) (woken int, _ error) {
	defer l.lock()()
	for _, k := range l.keys {
		if k.Reason == ReasonFailing || fatal && k.Reason == ReasonFatal {
			l.wake(k)
			woken++
		}
	}
	return woken, nil
}

func (l *memoryLot) wake(k *memoryKey) {
	if k.due = time.Now(); k.Reason != ReasonFatal {
		return
	}
	k.Reason, k.unclean = ReasonFailing, true
	for digest, s := range l.suspects {
		if s.Key == k.name {
			s.Strikes = min(s.Strikes, 1)
			l.suspects[digest] = s
		}
	}
}

func (l *memoryLot) Seize(_ context.Context, key string, token int64, lease time.Duration) (Seized, error) {
	defer l.lock()()
	switch k := l.keys[key]; {
	case k == nil:
		return Seized{Status: Gone}, nil
	case k.leased() && k.token != token:
		k.wantedTill = time.Now().Add(lease)
		return Seized{Status: Busy, State: k.State}, nil
	default:
		k.lease(token, lease)
		return Seized{State: k.State}, nil
	}
}

func (l *memoryLot) List(_ context.Context, after string, limit int) (keys []Key, _ error) {
	defer l.lock()()
	for _, name := range slices.Sorted(maps.Keys(l.keys)) {
		if name > after && len(keys) < limit {
			keys = append(keys, l.keys[name].view())
		}
	}
	return keys, nil
}

func (l *memoryLot) Find(_ context.Context, key string) (Key, bool, error) {
	defer l.lock()()
	if k := l.keys[key]; k != nil {
		return k.view(), true, nil
	}
	return Key{}, false, nil
}

func (k *memoryKey) view() Key {
	return Key{
		Key: k.name, State: k.State, Messages: int64(len(k.queue)), Bytes: k.bytes,
		Oldest: k.queue[0].time, ParkedAt: k.parkedAt, Due: k.due, Leased: k.leased(),
	}
}

func (l *memoryLot) Read(_ context.Context, key string, r Range) ([]Stored, error) {
	defer l.lock()()
	if k := l.keys[key]; k != nil {
		return k.read(r), nil
	}
	return nil, nil
}

func (l *memoryLot) Remove(context.Context) error {
	defer l.lock()()
	clear(l.owners)
	clear(l.keys)
	clear(l.suspects)
	return nil
}
