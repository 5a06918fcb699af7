package relay

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lanebus/lanebus/internal/sqlstore"
)

// model is a table with late commits, and a reader that uses cursors and a watermark.
type model struct {
	cursors cursors
	visible sqlstore.Watermark
	now     time.Time

	lastID, lastXID int64
	open            map[int64]map[int64]scope // uncommitted rows, by XID and ID
	unread          map[int64]scope
	buffered        map[int64]scope
}

var (
	lanes  = []scope{{"a", 1}, {"a", 2}, {"b", 3}}
	scopes = append([]scope{wholeTopic("a"), wholeTopic("b")}, lanes...)
)

func pick[V any](t *rapid.T, from map[int64]V) int64 {
	if len(from) == 0 {
		t.Skip()
	}
	return rapid.SampledFrom(slices.Sorted(maps.Keys(from))).Draw(t, "pick")
}

func (m *model) insert(t *rapid.T) {
	if len(m.open) == 0 || rapid.Bool().Draw(t, "begin") {
		m.lastXID++
		m.open[m.lastXID] = map[int64]scope{}
	}
	m.lastID++
	m.open[pick(t, m.open)][m.lastID] = rapid.SampledFrom(lanes).Draw(t, "lane")
}

func (m *model) commit(t *rapid.T) {
	xid := pick(t, m.open)
	maps.Copy(m.unread, m.open[xid])
	delete(m.open, xid)
}

func (m *model) observe(t *rapid.T) {
	m.now = m.now.Add(rapid.SampledFrom([]time.Duration{0, straggleAfter}).Draw(t, "pause"))
	var writers []sqlstore.Writer
	for _, xid := range slices.Sorted(maps.Keys(m.open)) {
		writers = append(writers, sqlstore.Writer{Name: strconv.FormatInt(xid, 10), XID: xid})
	}
	m.visible.Observe(m.now, m.lastID, writers, straggleAfter)
}

func (m *model) read(t *rapid.T) {
	skipped := rapid.SliceOfNDistinct(rapid.SampledFrom(scopes), 0, 2, rapid.ID).Draw(t, "skipped")
	from, next, room := m.cursors.start(skipped), int64(sqlstore.End), rapid.IntRange(1, 4).Draw(t, "limit")
	if firstID, ended := m.visible.Review(slices.Collect(maps.Keys(m.open))); ended {
		m.cursors.lower(firstID)
		return
	}
	for _, id := range slices.Sorted(maps.Keys(m.unread)) {
		if room == 0 || leftOut(m.unread[id], skipped) {
			continue
		}
		if id < from {
			t.Fatalf("a read from %d misses row %d", from, id)
		}
		m.buffered[id] = m.unread[id]
		delete(m.unread, id)
		if room--; room == 0 {
			next = id + 1
		}
	}
	m.cursors.advance(skipped, min(next, m.visible.Settled+1))
}

func (m *model) fail(t *rapid.T) {
	id := pick(t, m.buffered)
	m.unread[id] = m.buffered[id]
	delete(m.buffered, id)
	m.cursors.rewind(wholeTopic(m.unread[id].topic), id)
}

func TestNoReadStartsAboveAnUnreadRow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{open: map[int64]map[int64]scope{}, unread: map[int64]scope{}, buffered: map[int64]scope{}}
		for range 10 {
			t.Repeat(map[string]func(*rapid.T){"insert": m.insert, "commit": m.commit, "observe": m.observe, "read": m.read, "fail": m.fail})
		}
	})
}

func TestReadsPassABacklogThatIsLeftOutAndComeBackToIt(t *testing.T) {
	var f cursors
	waiting := []scope{wholeTopic("a")}
	f.advance(nil, 10)
	f.advance(waiting, 1000)
	if with, without := f.start(nil), f.start(waiting); with != 10 || without != 1000 {
		t.Fatalf("reads start at %d with the topic and %d without, want 10 and 1000", with, without)
	}
	f.advance(nil, 1000)
	if len(f.behind) != 0 {
		t.Fatalf("a topic that caught up left %v", f.behind)
	}
}
