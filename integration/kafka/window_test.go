package kafka_test

import (
	"errors"
	"log/slog"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports/kafka"
)

// transcript keeps what a transport logs.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *transcript) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

// joinLogged is join, with the transport's log.
func (r *rig) joinLogged(j joining) (*member, *transcript) {
	r.Helper()
	log := &transcript{}
	transport, err := kafka.Open(r.Context(), r.url, &kafka.Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
	r.must(err)
	b, err := bus.New(transport, &bus.Options{Logger: r.logger()})
	r.must(err)
	m := &member{Bus: b, rig: r}
	r.must(r.topic.Subscribe(r.Context(), b, r.sub.Name, j.handle, &j.opts))
	var running sync.WaitGroup
	running.Go(func() { _ = b.Run(r.Context()) })
	r.Cleanup(func() {
		_ = b.Close()
		running.Wait()
	})
	return m, log
}

const heldBack = "holds a partition back"

// behindStuckKey publishes n messages, every other one of a key that is stuck, and
// starts a member. It returns the stuck ones.
func (r *rig) behindStuckKey(n, window int) (m *member, log *transcript, stuck []string) {
	r.Helper()
	msgs := r.messages(numbered("m", n)...)
	for i := 0; i < n; i += 2 {
		msgs[i].Key, stuck = "stuck", append(stuck, msgs[i].ID)
	}
	r.must(r.transport.Publish(r.Context(), msgs))
	j := stuckOn("m0")
	j.opts.Window = window
	m, log = r.joinLogged(j)
	return m, log, stuck
}

func TestWindowHoldsAsManyAsItSays(t *testing.T) {
	r := shared(t, 1)
	first, log, stuck := r.behindStuckKey(9_998, 5_000)
	r.awaitWaiting(int64(len(stuck)))
	first.stop()
	if log.count(heldBack) > 0 {
		t.Error("a window that fits was warned of")
	}
	second := r.join(joining{})
	r.awaitWaiting(0)
	second.expect(stuck...)
}

func TestWindowStopsWhereTheMetadataIsFullAndSaysSo(t *testing.T) {
	r := shared(t, 1)
	const n = 30_000
	first, log, _ := r.behindStuckKey(n, 1<<20)
	r.await("the warning", func() bool { return log.count(heldBack) > 0 })
	r.await("a full commit", func() bool { _, metadata := r.committed(); return len(metadata) > 4000 })
	first.stop()
	if got := log.count(heldBack); got != 1 {
		t.Errorf("%d warnings, want 1", got)
	}
	second := r.join(joining{})
	r.awaitWaiting(0)
	if got := int(first.stats().Handled) + len(second.bodies()); got != n {
		t.Errorf("%d were handled, want %d", got, n)
	}
}

func TestOtherKeysPassABlockedHotKeyOnDefaults(t *testing.T) {
	r := shared(t, 0)
	msgs := r.messages(numbered("m", 20_000)...)
	var hot []string
	for i := range msgs {
		if i%10 == 0 {
			msgs[i].Key, hot = "hot", append(hot, msgs[i].ID)
		} else {
			msgs[i].Key = "key" + strconv.Itoa((i-len(hot))%1000)
		}
	}
	r.must(r.transport.Publish(t.Context(), msgs))
	first, log := r.joinLogged(stuckOn("m0"))
	r.awaitWaiting(int64(len(hot)))
	first.stop()
	if got := first.stats().Handled; got != 18_000 || log.count("level=WARN") > 0 {
		t.Errorf("%d were handled, with %d warnings; want 18000 and none", got, log.count("level=WARN"))
	}
	second := r.join(joining{})
	r.awaitWaiting(0)
	second.expect(hot...)
}

func TestDefaultWindowStopsWhereTheMetadataIsFullWithNoWarning(t *testing.T) {
	r := shared(t, 1)
	const n = 30_000
	first, log, _ := r.behindStuckKey(n, 0)
	r.await("the notice", func() bool { return log.count("has grown as far as") > 0 })
	first.stop()
	second := r.join(joining{})
	r.awaitWaiting(0)
	if got := int(first.stats().Handled) + len(second.bodies()); got != n || log.count("level=WARN") > 0 {
		t.Errorf("%d were handled, with %d warnings; want %d and none", got, log.count("level=WARN"), n)
	}
}

func testWindowFollowsTheBrokersLimitOnMetadata(t *testing.T, broker *servers.KafkaCluster) {
	r := newRig(t, broker.URL, testenv.Name(t), 1)
	_, log, stuck := r.behindStuckKey(30_000, 1<<20)
	r.awaitWaiting(int64(len(stuck)))
	if log.count(heldBack) > 0 {
		t.Error("a window that fits was warned of")
	}
}

func TestWindowFollowsTheLimitOfABrokerThatDoesNotTellItAtFirst(t *testing.T) {
	t.Parallel()
	// An error makes the fake hang up, and nil makes it keep silent.
	for name, failure := range map[string]error{"silent": nil, "hanging up": errors.New("restarting")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(cluster.Close)
			firstAsk := sync.OnceValue(time.Now)
			cluster.ControlKey(int16(kmsg.DescribeConfigs), func(request kmsg.Request) (kmsg.Response, error, bool) {
				cluster.KeepControl()
				req := request.(*kmsg.DescribeConfigsRequest)
				if req.Resources[0].ResourceType != kmsg.ConfigResourceTypeBroker {
					return nil, nil, false
				}
				if time.Since(firstAsk()) < 2*time.Second {
					return nil, failure, true
				}
				res := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
				res.Resources = []kmsg.DescribeConfigsResponseResource{{Configs: []kmsg.DescribeConfigsResponseResourceConfig{
					{Name: "offset.metadata.max.bytes", Value: new("32767")},
				}}}
				return res, nil, true
			})
			r := newRig(t, "kafka://"+cluster.ListenAddrs()[0], "orders", 1)
			const n = 30_000
			m, log, stuck := r.behindStuckKey(n, 1<<20)
			r.await("the other keys to pass", func() bool { return int(m.stats().Handled) == n-len(stuck) || log.count(heldBack) > 0 })
			if log.count(heldBack) > 0 {
				t.Error("a window that fits was warned of")
			}
		})
	}
}

func TestLargeWindowWorksOnABrokerWithLittleRoomForMetadata(t *testing.T) {
	var refused, shrunk atomic.Bool
	r := fakeBroker(t, func(metadata string) *kerr.Error {
		if len(metadata) > 300 {
			refused.Store(true)
			return kerr.OffsetMetadataTooLarge
		}
		if refused.Load() && len(metadata) > 100 { // an early commit fits by itself
			shrunk.Store(true)
		}
		return nil
	})
	first, log, stuck := r.behindStuckKey(6_000, 5_000)
	r.await("a commit that fits after a refusal", shrunk.Load)
	first.stop()
	if _, metadata := r.committed(); len(metadata) <= 100 {
		t.Errorf("the last commit has %d bytes of metadata, want what fits", len(metadata))
	}
	if log.count("too low for a commit") == 0 {
		t.Error("no warning")
	}
	second := r.join(joining{opts: bus.SubscribeOptions{Window: 5_000}})
	r.awaitWaiting(0)
	r.wantAmong(second.bodies(), stuck)
}

func (r *rig) wantAmong(handled, want []string) {
	r.Helper()
	slices.Sort(handled)
	for _, id := range want {
		if _, found := slices.BinarySearch(handled, id); !found {
			r.Fatalf("%s is not among the %d handled", id, len(handled))
		}
	}
}

func TestReleaseTakesOverALargeWindowAndHandsItBack(t *testing.T) {
	r := shared(t, 1)
	released := testenv.BuildReleased(t, "./integration/kafka/member")
	first, _, stuck := r.behindStuckKey(6_000, 5_000)
	r.awaitWaiting(int64(len(stuck)))
	first.stop()

	last := r.messages("last")
	last[0].Key = "stuck"
	r.must(r.transport.Publish(t.Context(), last))
	output, err := exec.CommandContext(t.Context(), released, r.url, r.topic.Name).Output()
	r.must(err)
	r.wantAmong(strings.Fields(string(output)), stuck)

	third := r.join(joining{})
	r.publish("new")
	r.awaitWaiting(0)
	if slices.Contains(third.bodies(), "last") || third.stats().Gaps > 0 {
		t.Errorf("after the release, %d were handled with %d gaps", len(third.bodies()), third.stats().Gaps)
	}
}
