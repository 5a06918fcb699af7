package kafka_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/transports"
)

// The log of each case holds kept, then lost. The power cut takes lost.
var kept, lost, fresh = numbered("kept", 90), numbered("lost", 10), numbered("fresh", 20)

func (r *rig) redriveTopic() string { return r.sub.Group() + transports.RedriveSuffix }

// write stores records in partition 0 with a new client, in batches of their own.
func (r *rig) write(topic string, ids ...string) {
	r.Helper()
	var records []*kgo.Record
	for _, id := range ids {
		records = append(records, &kgo.Record{
			Topic: topic, Key: []byte(id), Value: []byte(id), Headers: []kgo.RecordHeader{{Key: transports.HeaderID, Value: []byte(id)}},
		})
	}
	writer := r.client()
	defer writer.Close()
	r.must(writer.ProduceSync(r.Context(), records...).FirstErr())
}

func (r *rig) fill(topic string) {
	r.Helper()
	r.write(topic, kept...)
	r.write(topic, lost...)
}

// ends publishes one more message, and checks what the member has handled once that is done.
func (m *member) ends(topic string, gaps int64, want ...[]string) {
	m.rig.Helper()
	m.rig.write(topic, "last")
	m.rig.await("the last message", func() bool { return slices.Contains(m.bodies(), "last") })
	m.rig.awaitWaiting(0)
	if got, want := m.bodies(), slices.Sorted(slices.Values(append(slices.Concat(want...), "last"))); !slices.Equal(got, want) {
		m.rig.Errorf("handled %d, want %d: %.20q", len(got), len(want), got)
	}
	if got := m.stats().Gaps; got != gaps {
		m.rig.Errorf("%d gaps, want %d", got, gaps)
	}
}

// handleAll runs a member until all but the stuck messages are handled.
func (r *rig) handleAll(stuck ...string) {
	r.Helper()
	m := r.join(stuckOn(stuck...))
	r.awaitWaiting(int64(len(stuck)))
	m.stop()
}

// patient makes a member whose session outlasts the broker's restart.
func patient(url string, j joining) joining {
	j.url = url + "?session_timeout=5m"
	return j
}

// Each case prepares a log, and returns what follows the power cut.
var powerCuts = map[string]func(r *rig) (after func()){
	"stopped-grown": func(r *rig) func() {
		r.fill(r.topic.Name)
		r.handleAll()
		return func() {
			r.write(r.topic.Name, fresh...)
			if got := r.waiting(); got != 20 {
				r.Errorf("the lag is %d, want 20", got)
			}
			r.join(joining{}).ends(r.topic.Name, 1, fresh)
		}
	},
	"stopped-short": func(r *rig) func() {
		r.fill(r.topic.Name)
		r.handleAll()
		return func() {
			m := r.join(joining{})
			r.await("the gap", func() bool { return m.stats().Gaps > 0 })
			m.ends(r.topic.Name, 1)
		}
	},
	"finished-above-the-cut": func(r *rig) func() {
		r.fill(r.topic.Name)
		r.handleAll("kept5", "lost5")
		return func() {
			r.write(r.topic.Name, fresh...)
			r.join(joining{}).ends(r.topic.Name, 1, []string{"kept5"}, fresh)
		}
	},
	"latest-and-never-run": func(r *rig) func() {
		r.fill(r.topic.Name)
		r.sub.Start = transports.Latest
		r.declare()
		return func() {
			r.write(r.topic.Name, fresh...)
			r.join(joining{}).ends(r.topic.Name, 1, fresh)
		}
	},
	"rewound": func(r *rig) func() {
		r.declare()
		r.fill(r.topic.Name)
		_, err := r.transport.Rewind(r.Context(), r.sub, transports.Target{Offsets: map[int]int64{0: 95}}, false)
		r.must(err)
		return func() {
			r.write(r.topic.Name, fresh...)
			r.join(joining{}).ends(r.topic.Name, 1, fresh)
		}
	},
	"no-epoch-below-the-cut": func(r *rig) func() {
		r.fill(r.topic.Name)
		r.commit(88, "")
		return func() {
			r.write(r.topic.Name, fresh...)
			r.join(joining{}).ends(r.topic.Name, 0, kept[88:], fresh)
		}
	},
	"no-epoch-finished-above-the-end": func(r *rig) func() {
		r.fill(r.topic.Name)
		r.handleAll("kept88")
		r.commit(r.committed())
		return func() {
			m := r.join(joining{})
			r.await("the stuck message", func() bool { return len(m.bodies()) > 0 })
			r.write(r.topic.Name, fresh...)
			m.ends(r.topic.Name, 1, kept[88:], fresh)
		}
	},
	"running-short": func(r *rig) func() {
		r.fill(r.topic.Name)
		m := r.join(patient(r.url, joining{}))
		r.awaitWaiting(0)
		return func() {
			r.await("the gap", func() bool { return m.stats().Gaps > 0 })
			r.write(r.topic.Name, fresh...)
			m.ends(r.topic.Name, 1, kept, lost, fresh)
		}
	},
	"running-grown": func(r *rig) func() {
		r.fill(r.topic.Name)
		link, finish := proxy.New(r.T, r.url), make(chan struct{})
		m := r.join(patient(link.URL, joining{handle: holding(finish, "kept5", "lost5")}))
		r.awaitWaiting(2)
		link.Refuse()
		return func() {
			r.write(r.topic.Name, fresh...)
			link.Heal()
			r.await("the new messages", func() bool { return slices.Contains(m.bodies(), "fresh19") })
			close(finish)
			r.await("the held messages", func() bool { return m.stats().InFlight == 0 })
			m.ends(r.topic.Name, 1, kept, lost, fresh)
		}
	},
	// The commit passes the cut while the member has yet to see it, and must erase nothing new.
	"redrives": func(r *rig) func() {
		r.declare()
		r.fill(r.redriveTopic())
		link, finish := proxy.New(r.T, r.url), make(chan struct{})
		m := r.join(patient(link.URL, joining{handle: holding(finish, "kept0")}))
		r.awaitWaiting(1)
		link.Refuse()
		return func() {
			r.write(r.redriveTopic(), fresh...)
			close(finish)
			link.Heal()
			m.ends(r.redriveTopic(), 1, kept, lost, fresh)
		}
	},
	"tail": func(r *rig) func() {
		r.fill(r.topic.Name)
		link, seen := proxy.New(r.T, r.url), make(chan string, 1000)
		tailer := r.open(link.URL, nil)
		ctx, cancel := context.WithCancel(r.Context())
		var tailing sync.WaitGroup
		tailing.Go(func() {
			defer close(seen)
			_ = tailer.Tail(ctx, r.topic.Name, transports.Target{Start: transports.Earliest}, func() {}, func(d transports.Delivery) error {
				seen <- d.ID
				return nil
			})
		})
		r.Cleanup(func() { cancel(); tailing.Wait() })
		r.await("the tail", func() bool { return len(seen) == 100 })
		link.BlackHole()
		return func() {
			r.write(r.topic.Name, fresh...)
			link.Heal()
			var got []string
			for id := range seen {
				if got = append(got, id); id == "fresh19" {
					break
				}
			}
			if !slices.Equal(got, slices.Concat(kept, lost, fresh)) {
				r.Errorf("the tail went on with %q", got[100:])
			}
		}
	},
}

// holding makes a handler that does not finish the given IDs until it is told to.
func holding(finish <-chan struct{}, ids ...string) func(context.Context, message) error {
	return func(ctx context.Context, m message) error {
		if !slices.Contains(ids, m.ID) {
			return nil
		}
		select {
		case <-finish:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// One kill serves every case, and a load whose log stays whole.
func TestKilledBrokerLosesNothingConfirmedAndALogCutShortIsReadFromWhereItDiverges(t *testing.T) {
	t.Parallel()
	broker := servers.Kafka(t, nil)
	rigs, afters := map[string]*rig{}, map[string]func(){}
	for name, prepare := range powerCuts {
		r := newRig(t, broker.URL, name, 1)
		r.createTopic(name, 1)
		rigs[name], afters[name] = r, prepare(r)
	}
	untouched := newRig(t, broker.URL, "untouched", 1)
	untouched.publish(kept...)
	bystander := untouched.join(patient(broker.URL, joining{}))
	untouched.awaitWaiting(0)

	load := newRig(t, broker.URL, "load", 4).startLoad()
	load.awaitProgress()

	broker.Kill()
	load.members[0].awaitHealth("no broker answers")
	for name, r := range rigs {
		topic := name
		if name == "redrives" {
			topic = r.redriveTopic()
		}
		r.must(broker.CutLog(0, topic, 0, int64(len(kept))))
	}
	untouched.must(broker.Start(t.Context()))
	load.awaitProgress()
	load.verify()

	rigs["untouched"], afters["untouched"] = untouched, func() { bystander.ends("untouched", 0, kept) }
	for name, r := range rigs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r.T = t
			r.await("the broker", func() bool { return r.transport.Ping(t.Context()) == nil })
			afters[name]()
		})
	}
}
