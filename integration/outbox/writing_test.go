package outbox_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
)

// oddMessages uses every field, with bytes that are not text wherever they may be.
func oddMessages() []transports.Message {
	at := time.Unix(1_800_000_000, 123_456_789)
	return []transports.Message{
		{Topic: "odd", ID: "a: nothing", Time: at},
		{
			Topic: "odd", ID: `b: '"\{$1}<é`, Key: "\x00\xff'", Body: []byte("\x00\xfe\\x00"), Time: at,
			Headers: map[string]string{"é": "\x00\xff", "empty": "", "long": strings.Repeat("x", 200)},
			Config: &transports.TopicConfig{
				Partitions: 3, Retention: time.Hour, RetentionBytes: 1 << 40, Compact: true, Partitioner: transports.CRC32,
				AllowNoSubscribers: true, Exchange: `e"x`, RoutingKey: "r\x00",
			},
		},
		{Topic: "other", ID: "c: tombstone", Key: "gone", Tombstone: true, Time: at},
		{Topic: "123", ID: "456", Key: "789", Body: []byte("0"), Time: at},
	}
}

func sameMessages(t *testing.T, have, want []transports.Message) {
	t.Helper()
	byID := func(a, b transports.Message) int { return strings.Compare(a.ID, b.ID) }
	have, want = slices.SortedFunc(slices.Values(have), byID), slices.SortedFunc(slices.Values(want), byID)
	if !reflect.DeepEqual(have, want) {
		t.Fatalf("the relay published\n%.4000q\nwant\n%.4000q", fmt.Sprint(have), fmt.Sprint(want))
	}
}

func TestEveryFieldSurvives(t *testing.T) {
	t.Parallel()
	each(t, drivers, func(t *testing.T, p place) {
		s, broker := p.open(t, outbox.Options{}), newSink(t)
		msgs := append(oddMessages(), transports.Message{
			Topic: "big", ID: "d: at the limits", Key: strings.Repeat("\xff", transports.MaxKeyBytes),
			Body: bytes.Repeat([]byte{0, 1, 2, 255}, transports.MaxBodyBytes/4), Time: oddMessages()[0].Time,
		})
		due := time.Unix(1_000_000_000, 1)
		bare := []transports.Message{msgs[0], msgs[0]}
		want := slices.Concat(msgs, msgs, bare)
		s.commit(msgs...)
		s.commit(bare...)
		s.schedule(due, msgs...)
		for _, m := range msgs {
			s.commit(m)
			s.schedule(due, m)
			m.Time = due
			want = append(want, m, m)
		}
		s.relay(broker)
		have := slices.Clone(broker.await(len(want)))
		for _, list := range [][]transports.Message{have, want} {
			for i := range list {
				list[i].ID += list[i].Time.String()
			}
		}
		sameMessages(t, have, want)
		s.awaitPending(0)
	})
}

func TestOnlyWhatCommitsIsPublished(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s, broker := p.open(t, outbox.Options{}), newSink(t)
		s.relay(broker)
		tx := s.begin()
		must(t, s.tx(tx).Publish(t.Context(), note("t", "A", 7)))
		must(t, s.tx(tx).After(0).Publish(t.Context(), note("t", "A", 8)))
		tx.Rollback(t.Context())
		s.commit(note("t", "A", 1))
		s.await("an empty outbox", func(s outbox.Status) bool { return s.Pending+s.Scheduled == 0 })
		equal(t, "published", broker.ids(), "A1")
	})
}

func TestARefusalLeavesTheTransactionUsable(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		s, broker := p.open(t, outbox.Options{}), newSink(t)
		tx := s.begin()
		to, big := s.tx(tx), transports.Message{Topic: "t", Body: make([]byte, transports.MaxBodyBytes)}
		for words, err := range map[string]error{
			"the ID":     to.Publish(t.Context(), note("t", "B", 1), transports.Message{Topic: "t", ID: "\x00"}),
			"topic name": to.Publish(t.Context(), note("a topic", "B", 1)),
			"the batch":  to.Publish(t.Context(), slices.Repeat([]transports.Message{big}, 300)...),
			"due time":   to.At(time.Time{}).Publish(t.Context(), note("t", "B", 1)),
			"the time":   to.At(time.Now().AddDate(500, 0, 0)).Publish(t.Context(), note("t", "B", 1)),
		} {
			if !errors.Is(err, bus.ErrInvalid) || !strings.Contains(err.Error(), words) {
				t.Errorf("got %v, want a refusal that names %s", err, words)
			}
		}
		equal(t, "cancelled", got(to.Cancel(t.Context(), "\x00", "\xff"))(t), 0)
		must(t, to.Publish(t.Context()))
		must(t, to.Publish(t.Context(), transports.Message{Topic: "t"}))
		must(t, tx.Commit(t.Context()))
		equal(t, "pending", got(s.Status(t.Context()))(t).Pending, 1)
		s.relay(broker)
		if m := broker.await(1)[0]; m.ID == "" || time.Since(m.Time) > time.Hour {
			t.Fatalf("a bare message has ID %q and time %v", m.ID, m.Time)
		}
	})
}
