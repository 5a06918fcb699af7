package outbox_test

import (
	"strings"
	"testing"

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
	_, open := newPlace(t, sqlite).connect(t)
	for _, bad := range []string{"a\x00", "\xff", strings.Repeat("a", 1025)} {
		if err := open(outbox.Options{Source: bad}); err == nil || !strings.Contains(err.Error(), "field Source") {
			t.Errorf("%.9q: %v", bad, err)
		}
	}
}
