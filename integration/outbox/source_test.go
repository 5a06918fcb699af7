package outbox_test

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox"
	"github.com/lanebus/lanebus/transports"
)

// sourced stands for a bus that has a source.
type sourced struct {
	*sink
	source string
}

func (s sourced) Source() string { return s.source }

func event(topic, key, source string) transports.Message {
	m := note(topic, key, 1)
	m.Headers = map[string]string{"ce_specversion": "1.0", "ce_source": source}
	return m
}

// sources waits for n messages, and returns each one's source by its key.
func (s *sink) sources(n int) map[string]string {
	all := map[string]string{}
	for _, m := range s.await(n) {
		all[m.Key] = m.Headers["ce_source"]
	}
	return all
}

func TestTheWritersSourceIsStoredWithEventsThatHaveNone(t *testing.T) {
	t.Parallel()
	each(t, databases, func(t *testing.T, p place) {
		writer := p.open(t, outbox.Options{Source: "/writer"})
		writer.commit(event("t", "none", ""), event("t", "own", "/own"), note("t", "plain", 1))
		to := newSink(t)
		p.open(t, outbox.Options{}).relay(sourced{to, "/relay"})
		have := to.sources(3)
		equal(t, "with no source", have["none"], "/writer")
		equal(t, "with its own", have["own"], "/own")
		equal(t, "not an event", have["plain"], "")
	})
}

func TestAWriterThatRelaysStoresItsBusesSource(t *testing.T) {
	t.Parallel()
	p := newPlace(t, sqlite)
	writer, to := p.open(t, outbox.Options{}), newSink(t)
	stop := writer.relay(openBus(t, "memory://"))
	writer.awaitSharing(1)
	stop()
	writer.commit(event("t", "k", ""))
	p.open(t, outbox.Options{}).relay(sourced{to, "/other"})
	equal(t, "the source", to.sources(1)["k"], source)
}

func TestASourceThatCannotBeStoredIsRefused(t *testing.T) {
	t.Parallel()
	_, open := newPlace(t, sqlite).connect(t)
	for _, bad := range []string{"a\x00", "\xff", strings.Repeat("a", 1025)} {
		if err := open(outbox.Options{Source: bad}); err == nil || !strings.Contains(err.Error(), "field Source") {
			t.Errorf("%.9q: %v", bad, err)
		}
	}
}

func TestARepeatKeepsTheSourceOfTheFirstRelay(t *testing.T) {
	t.Parallel()
	each(t, drivers, func(t *testing.T, p place) {
		binary := event("u", "binary", "")
		binary.Headers["raw"] = "\x00\xff"
		delete(binary.Headers, "ce_source")
		p.open(t, outbox.Options{}).commit(event("t", "none", ""), binary, event("t", "own", "/own"), note("t", "plain", 1))

		first := p.open(t, outbox.Options{})
		stop := first.relay(sourced{newSink(t).refusing(func(transports.Message) error { return errors.New("reply lost") }), "/first"})
		first.awaitHealth("reply lost")
		stop()

		to := newSink(t)
		p.open(t, outbox.Options{}).relay(sourced{to, "/second"})
		if have, want := to.sources(4), (map[string]string{"none": "/first", "binary": "/first", "own": "/own", "plain": ""}); !maps.Equal(have, want) {
			t.Errorf("the sources are %q, want %q", have, want)
		}
		for _, m := range to.all() {
			equal(t, "the binary header of "+m.Key, m.Headers["raw"] == "\x00\xff", m.Key == "binary")
		}
	})
}

func TestOfRelaysThatReadOneRowTheFirstSetsItsSource(t *testing.T) {
	t.Parallel()
	each(t, postgres, func(t *testing.T, p place) {
		s := p.open(t, outbox.Options{})
		s.commit(event("t", "kept", ""), event("t", "sent", ""))
		// Another relay is about to store its source in one row, and has sent the other.
		other := s.begin()
		got(other.Exec(t.Context(), "UPDATE lanebus_outbox SET headers = $1::bytea || headers", []byte("\x09ce_source\x06/first")))(t)
		got(other.Exec(t.Context(), "DELETE FROM lanebus_outbox WHERE message_id = 'sent1'"))(t)

		to := newSink(t)
		s.relay(sourced{to, "/second"})
		testenv.Eventually(t, "the relay to wait for the rows", func() error {
			if s.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") == 0 {
				return errors.New("nothing waits")
			}
			return nil
		})
		must(t, other.Commit(t.Context()))
		s.awaitPending(0)
		equal(t, "the source", to.sources(1)["kept"], "/first")
		equal(t, "what was sent", to.ids(), "kept1")
	})
}

func TestAnEventWithNoRoomForItsSourceIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	m := event("t", "k", "")
	m.Headers["filler"] = strings.Repeat("a", transports.MaxHeaderBytes-100)
	if err := newPlace(t, sqlite).open(t, outbox.Options{}).publish(m); !errors.Is(err, transports.ErrInvalid) {
		t.Errorf("got %v, want ErrInvalid", err)
	}
}
