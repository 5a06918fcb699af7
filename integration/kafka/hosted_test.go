package kafka_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka"
)

// warnings keeps what a transport logs at that level or above.
type warnings struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (w *warnings) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(line)
}

func (w *warnings) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}

func (w *warnings) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (r *rig) openWarning(url string) (*kafka.Transport, *warnings) {
	r.Helper()
	log := &warnings{}
	transport, err := kafka.Open(r.Context(), url, &kafka.Options{Logger: log.logger()})
	r.must(err)
	r.Cleanup(func() { _ = transport.Close() })
	return transport, log
}

// behind puts the rig's transport behind a policy.
func (r *rig) behind(policy proxy.KafkaPolicy, params string) (log *warnings) {
	r.Helper()
	link := proxy.New(r.T, r.url)
	link.Enforce(policy)
	r.transport, log = r.openWarning(link.URL + params)
	return log
}

// refusingTopics fails a request to create topics if refuses holds for one of them.
func refusingTopics(code *kerr.Error, refuses func(kmsg.CreateTopicsRequestTopic) bool) proxy.KafkaPolicy {
	return proxy.KafkaPolicy{Answer: func(request kmsg.Request) kmsg.Response {
		create, ok := request.(*kmsg.CreateTopicsRequest)
		if !ok || !slices.ContainsFunc(create.Topics, refuses) {
			return nil
		}
		reply := kmsg.NewPtrCreateTopicsResponse()
		for _, topic := range create.Topics {
			reply.Topics = append(reply.Topics, kmsg.CreateTopicsResponseTopic{Topic: topic.Topic, ErrorCode: code.Code, ErrorMessage: new("not on this service")})
		}
		return reply
	}}
}

func refusingSettings(code *kerr.Error, names ...string) proxy.KafkaPolicy {
	return refusingTopics(code, func(topic kmsg.CreateTopicsRequestTopic) bool {
		return slices.ContainsFunc(topic.Configs, func(c kmsg.CreateTopicsRequestTopicConfig) bool { return slices.Contains(names, c.Name) })
	})
}

func TestSettingsOfOurOwnAreDroppedWhereRefused(t *testing.T) {
	t.Parallel()
	for _, code := range []*kerr.Error{kerr.InvalidConfig, kerr.PolicyViolation, kerr.InvalidRequest} {
		t.Run(code.Message, func(t *testing.T) {
			r := shared(t, 1)
			log := r.behind(refusingSettings(code, "min.insync.replicas", "segment.ms", "max.compaction.lag.ms"), "")
			r.sub.Config.Compact = true
			r.declare()
			kept := []string{r.setting(r.topic.Name, "cleanup.policy"), r.setting(r.sub.DeadLetters(), "retention.ms"), r.setting(r.sub.DeadLetters(), "max.message.bytes")}
			if !slices.Equal(kept, []string{"compact", "-1", "8388608"}) {
				t.Errorf("the settings that were allowed are %q", kept)
			}
			if text := log.String(); !strings.Contains(text, "segment.ms") || !strings.Contains(text, "max.compaction.lag.ms") || strings.Contains(text, "max.message.bytes") {
				t.Errorf("the warnings are: %s", text)
			}
		})
	}
}

func TestDeadLettersGetTheLongestRetentionAllowedAndTheWarningSaysIt(t *testing.T) {
	t.Parallel()
	const day = 24 * 60 * 60 * 1000
	for name, c := range map[string]struct{ most, source, want int }{
		"a usual cap":       {most: 100, want: 90},
		"the source's":      {most: 60, source: 60, want: 60},
		"the default alone": {want: 7},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t, 1)
			if c.source > 0 {
				r.createTopic(r.topic.Name, 1, "retention.ms="+strconv.Itoa(c.source*day))
			}
			log := r.behind(refusingTopics(kerr.PolicyViolation, func(topic kmsg.CreateTopicsRequestTopic) bool {
				return slices.ContainsFunc(topic.Configs, func(setting kmsg.CreateTopicsRequestTopicConfig) bool {
					millis, _ := strconv.Atoi(*setting.Value)
					return setting.Name == "segment.ms" || setting.Name == "retention.ms" && (millis < 0 || millis > c.most*day)
				})
			}), "")
			r.declare()
			if got := r.setting(r.sub.DeadLetters(), "retention.ms"); got != strconv.Itoa(c.want*day) || r.setting(r.sub.DeadLetters(), "max.message.bytes") != "8388608" {
				t.Errorf("retention.ms is %s, want %d days and the other settings kept", got, c.want)
			}
			if want := fmt.Sprintf("expire after %d days", c.want); !strings.Contains(log.String(), want) {
				t.Errorf("no warning says %q: %s", want, log)
			}
		})
	}
}

func TestDeclaredSettingIsNeverDropped(t *testing.T) {
	r := shared(t, 1)
	r.behind(refusingSettings(kerr.PolicyViolation, "retention.bytes"), "")
	r.sub.Config.RetentionBytes = 1 << 30
	r.wantError(r.transport.Declare(t.Context(), r.sub), nil, "not on this service", r.topic.Name)
	if r.describe(r.topic.Name).ErrorCode == 0 {
		t.Error("the topic was created")
	}
}

func TestRedriveAndPurgeWorkWhereRecordsCannotBeDeleted(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]proxy.KafkaPolicy{
		"absent": {Lacks: []kmsg.Key{kmsg.DeleteRecords}},
		"closes": {ClosesOn: []kmsg.Key{kmsg.DeleteRecords}},
		"refuses": {Answer: func(request kmsg.Request) kmsg.Response {
			erase, ok := request.(*kmsg.DeleteRecordsRequest)
			if !ok {
				return nil
			}
			return &kmsg.DeleteRecordsResponse{Topics: []kmsg.DeleteRecordsResponseTopic{{
				Topic: erase.Topics[0].Topic, Partitions: []kmsg.DeleteRecordsResponseTopicPartition{{ErrorCode: kerr.InvalidRequest.Code}},
			}}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t, 1)
			link := proxy.New(t, r.url)
			link.Enforce(policy)
			var log *warnings
			r.transport, log = r.openWarning(link.URL)
			r.declare()
			r.bury("a", "b")
			r.walk(only(transports.Redrive, "a"))
			r.walk(only(transports.Purge, "b"))
			r.wantListed()
			if !strings.Contains(log.String(), "stays on the broker") {
				t.Errorf("the warnings are: %s", log)
			}
			r.join(joining{url: link.URL}).expect("a")
			r.awaitWaiting(0)
		})
	}
}

func (r *rig) bulky(count, bytes int) []transports.Message {
	msgs := r.messages(numbered("m", count)...)
	for i := range msgs {
		msgs[i].Body = make([]byte, bytes)
	}
	return msgs
}

func TestRequestsKeepWithinTheLimit(t *testing.T) {
	t.Parallel()
	for params, limit := range map[string]int{"": 1_046_528, "?max_request_bytes=1046528": 1_046_528, "?max_request_bytes=100000": 100_000} {
		t.Run(fmt.Sprint(limit, params != ""), func(t *testing.T) {
			r := shared(t, 8)
			r.behind(proxy.KafkaPolicy{MaxRequestBytes: limit}, params)
			r.declare()
			r.must(r.transport.Publish(t.Context(), r.bulky(300, 10_000)))
			if n := r.waiting(); n != 300 {
				t.Errorf("%d records are stored, want 300", n)
			}
			if params == "" {
				return
			}
			err := r.transport.Publish(t.Context(), append(r.bulky(1, limit), r.messages("small")...))
			r.wantFates(err, transports.Refused, transports.Stored)
			r.wantError(err, transports.ErrInvalid, "max_request_bytes")
		})
	}
}

// A cluster under ZooKeeper counts only the brokers that are up.
func TestNoTopicIsCreatedWithFewerReplicasThanTheClustersDefault(t *testing.T) {
	r := shared(t, 1)
	var short atomic.Bool
	short.Store(true)
	r.behind(refusingTopics(kerr.InvalidReplicationFactor, func(topic kmsg.CreateTopicsRequestTopic) bool {
		return short.Load() && (topic.ReplicationFactor == 3 || topic.ReplicationFactor == -1)
	}), "")
	r.wantError(r.transport.Declare(t.Context(), r.sub), nil, "replicas")
	short.Store(false)
	r.declare()
}
