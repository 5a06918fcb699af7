package outbox_test

import (
	"errors"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
)

var logBrokers = map[string]func(testing.TB) string{"kafka": testenv.Kafka, "memory": func(testing.TB) string { return "memory://" }}

func declared(m transports.Message, config transports.TopicConfig) transports.Message {
	m.Config = &config
	return m
}

func TestARowsDeclarationOnlyCreatesAMissingTopic(t *testing.T) {
	t.Parallel()
	for name, url := range logBrokers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, b, topic := newPlace(t, nativePgx).open(t, outbox.Options{}), openBus(t, url(t)), testenv.Name(t)
			current := transports.TopicConfig{Partitions: 2, Retention: 48 * time.Hour, RetentionBytes: 1 << 30}
			s.relay(b)
			s.commit(declared(note(topic, "A", 1), current))
			s.awaitPending(0)
			must(t, b.Publish(t.Context(), declared(note(topic, "B", 1), current)))

			for _, stale := range []transports.TopicConfig{
				{Retention: 24 * time.Hour}, {Retention: transports.KeepForever}, {RetentionBytes: 1 << 20},
				{Partitions: 1}, {Partitions: 5, Partitioner: transports.FNV1a}, {Compact: true},
			} {
				s.schedule(time.Now(), declared(note(topic, "A", 2), stale))
				s.commit(declared(note(topic, "A", 3), stale))
				status := s.await("the rows to leave", func(s outbox.Status) bool { return s.Pending+s.Scheduled == 0 || len(s.Troubles) > 0 })
				equal(t, "troubles", len(status.Troubles), 0)
				if err := b.Publish(t.Context(), declared(note(topic, "B", 2), stale)); !errors.Is(err, bus.ErrMismatch) {
					t.Errorf("a direct publish with %+v gave %v, want ErrMismatch", stale, err)
				}
			}
		})
	}
}
