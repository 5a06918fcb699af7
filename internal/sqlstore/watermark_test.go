package sqlstore

import (
	"testing"
	"time"
)

func TestTheWatermarkPassesALongWriter(t *testing.T) {
	var m Watermark
	now, long := time.Now(), []Writer{{Name: "long", XID: 7}}
	m.Observe(now, 10, nil, time.Second)
	m.Observe(now, 20, long, time.Second)
	if m.Observe(now, 30, long, time.Second); m.Settled != 10 {
		t.Fatalf("settled is %d beside a new writer, want 10", m.Settled)
	}
	if m.Observe(now.Add(time.Second), 40, long, time.Second); m.Settled != 40 {
		t.Fatalf("settled is %d beside a long writer, want 40", m.Settled)
	}
	if firstID, ended := m.Review(nil); !ended || firstID != 11 {
		t.Fatalf("after its end the review gives %d, %v", firstID, ended)
	}
}

func TestTheWatermarkFollowsAWriterIntoItsSecondPhase(t *testing.T) {
	writer, prepared, later := Writer{Name: "1@a", XID: 1}, Writer{Name: "prepared@a", Prepared: true, XID: 1}, Writer{Name: "prepared@b", Prepared: true, XID: 2}
	var m Watermark
	now := time.Now()
	for i, open := range [][]Writer{{writer}, {writer}, {prepared}, {prepared, later}} {
		now = now.Add(time.Hour)
		if m.Observe(now, 10, open, Forever); m.Settled != 0 {
			t.Fatalf("look %d passed the writer", i)
		}
	}
	if m.Observe(now, 10, []Writer{later}, Forever); m.Settled != 10 {
		t.Fatalf("settled is %d beside a transaction that was prepared later, want 10", m.Settled)
	}
}
