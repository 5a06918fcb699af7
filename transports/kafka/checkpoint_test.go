package kafka

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/IBM/sarama"
	"pgregory.net/rapid"
)

var someTag = topicTag(sarama.Uuid{10, 11, 12, 13})

func TestGoldenCommit(t *testing.T) {
	sample := golden[struct {
		Offset   int64
		Metadata string
	}](t, "commit-v1.json")
	stored, want := commit{offset: sample.Offset, metadata: sample.Metadata}, checkpoint{1100, []int64{1000, 1001, 1007, 1040}}
	if got, stale := stored.checkpoint(someTag); stale || !reflect.DeepEqual(got, want) {
		t.Errorf("it reads as %+v", got)
	}
	if got := want.commit(someTag, defaultMetadataBytes); got != stored {
		t.Errorf("it is written as %+v", got)
	}
	if _, stale := stored.checkpoint("ffffffff"); !stale {
		t.Error("it is taken for another topic's")
	}
	for _, other := range []commit{{999, stored.metadata, 0}, {1000, "foreign", 0}, {1000, "lanebus2" + stored.metadata[8:], 0}, {1000, stored.metadata[:len(stored.metadata)-1], 0}} {
		if got, _ := other.checkpoint(someTag); !reflect.DeepEqual(got, checkpoint{high: other.offset}) {
			t.Errorf("%+v reads as %+v", other, got)
		}
	}
}

func TestFullWindowFitsHoweverItIsSpread(t *testing.T) {
	const base, span = math.MaxInt64 / 2, 2_000_000_000
	for _, gap := range []int64{1, 2, 1 << 20, span / minWindow} {
		c := checkpoint{high: base + span + 1}
		for i := range int64(minWindow - 1) {
			c.unfinished = append(c.unfinished, base+i*gap)
		}
		c.unfinished = append(c.unfinished, base+span)
		if got, _ := c.commit(someTag, defaultMetadataBytes).checkpoint(someTag); !reflect.DeepEqual(got, c) {
			t.Errorf("with gaps of %d, %d offsets are left", gap, len(got.unfinished))
		}
	}
}

func TestCommitOfAnySizeNeverFinishesAnUnfinishedOffset(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var c checkpoint
		for _, gap := range rapid.SliceOfN(rapid.Int64Range(0, 1<<50), 0, 2*minWindow).Draw(t, "gaps") {
			c.unfinished = append(c.unfinished, c.high+gap)
			c.high += gap + 1
		}
		c.high += rapid.Int64Range(0, 100).Draw(t, "finished")
		limit := rapid.IntRange(0, defaultMetadataBytes).Draw(t, "limit")
		written := c.commit(someTag, limit)
		got, _ := written.checkpoint(someTag)
		if len(written.metadata) > limit || written.offset != c.lowWatermark() || got.high > c.high || slices.ContainsFunc(c.unfinished, got.finished) {
			t.Fatalf("%+v reads as %+v", written, got)
		}
	})
}

func TestWhatIsRecordableFitsWhicheverOffsetsFinish(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(headBytes, defaultMetadataBytes).Draw(t, "limit")
		widest := int64(1) << rapid.IntRange(0, 20).Draw(t, "bits of a gap")
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		const first = math.MaxInt64 / 2
		c := checkpoint{high: first}
		for next := c.high; recordable(len(c.unfinished)+1, next-first, limit); next += 1 + random.Int64N(widest) {
			c = checkpoint{next + 1, append(c.unfinished, next)}
		}
		if full := len(c.commit(someTag, limit).metadata); limit > 1000 && full < limit*85/100 {
			t.Fatalf("only %d of %d bytes are used", full, limit)
		}
		for len(c.unfinished) > 0 {
			if got, _ := c.commit(someTag, limit).checkpoint(someTag); !reflect.DeepEqual(got, c) {
				t.Fatalf("%d of %d offsets are left", len(got.unfinished), len(c.unfinished))
			}
			c.unfinished = slices.DeleteFunc(c.unfinished, func(int64) bool { return random.IntN(3) == 0 })
		}
	})
}

func TestOnlyAnEpochThatCameWithOurMetadataCounts(t *testing.T) {
	ours := checkpoint{9, []int64{5}}.commit(someTag, defaultMetadataBytes).metadata
	for c, want := range map[commit]position{{5, ours, 3}: {9, 3}, {5, ours, noEpoch}: {9, noEpoch}, {6, ours, 3}: {6, noEpoch}, {5, "", 3}: {5, noEpoch}} {
		if point, _ := c.checkpoint(someTag); c.position(point) != want {
			t.Errorf("%+v gives %+v, want %+v", c, c.position(point), want)
		}
	}
}

func FuzzCommitMetadata(f *testing.F) {
	f.Add(int64(5), checkpoint{99, []int64{5, 6, 70}}.commit(someTag, defaultMetadataBytes).metadata)
	f.Add(int64(0), "lanebus1::0:9223372036854775807:3:62:______________________8")
	f.Add(int64(7), "lanebus1::7:3:1:0:")
	f.Add(int64(7), "lanebus1::7:9:1024:0:AAAA")
	f.Fuzz(func(t *testing.T, offset int64, metadata string) {
		got, _ := commit{offset: offset, metadata: metadata}.checkpoint(someTag)
		all := append(slices.Clone(got.unfinished), got.high)
		if got.lowWatermark() != offset || !slices.IsSorted(all) || len(slices.Compact(all)) != len(got.unfinished)+1 {
			t.Fatalf("it reads as %+v", got)
		}
	})
}
