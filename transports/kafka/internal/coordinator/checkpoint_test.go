package coordinator

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/IBM/sarama"
	"pgregory.net/rapid"

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/golden"
)

var someTag = TopicTag(sarama.Uuid{10, 11, 12, 13})

func TestGoldenCommit(t *testing.T) {
	sample := golden.Read[struct {
		Offset   int64
		Metadata string
	}](t, "commit-v1.json")
	stored, want := Commit{Offset: sample.Offset, Metadata: sample.Metadata}, Checkpoint{1100, []int64{1000, 1001, 1007, 1040}}
	if got, stale := stored.Checkpoint(someTag); stale || !reflect.DeepEqual(got, want) {
		t.Errorf("it reads as %+v", got)
	}
	if got := want.Commit(someTag, DefaultMetadataBytes); got != stored {
		t.Errorf("it is written as %+v", got)
	}
	if _, stale := stored.Checkpoint("ffffffff"); !stale {
		t.Error("it is taken for another topic's")
	}
	for _, other := range []Commit{{999, stored.Metadata, 0}, {1000, "foreign", 0}, {1000, "lanebus2" + stored.Metadata[8:], 0}, {1000, stored.Metadata[:len(stored.Metadata)-1], 0}} {
		if got, _ := other.Checkpoint(someTag); !reflect.DeepEqual(got, Checkpoint{High: other.Offset}) {
			t.Errorf("%+v reads as %+v", other, got)
		}
	}
}

func TestFullWindowFitsHoweverItIsSpread(t *testing.T) {
	const base, span = math.MaxInt64 / 2, 2_000_000_000
	for _, gap := range []int64{1, 2, 1 << 20, span / MinWindow} {
		c := Checkpoint{High: base + span + 1}
		for i := range int64(MinWindow - 1) {
			c.Unfinished = append(c.Unfinished, base+i*gap)
		}
		c.Unfinished = append(c.Unfinished, base+span)
		if got, _ := c.Commit(someTag, DefaultMetadataBytes).Checkpoint(someTag); !reflect.DeepEqual(got, c) {
			t.Errorf("with gaps of %d, %d offsets are left", gap, len(got.Unfinished))
		}
	}
}

func TestCommitOfAnySizeNeverFinishesAnUnfinishedOffset(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var c Checkpoint
		for _, gap := range rapid.SliceOfN(rapid.Int64Range(0, 1<<50), 0, 2*MinWindow).Draw(t, "gaps") {
			c.Unfinished = append(c.Unfinished, c.High+gap)
			c.High += gap + 1
		}
		c.High += rapid.Int64Range(0, 100).Draw(t, "finished")
		limit := rapid.IntRange(0, DefaultMetadataBytes).Draw(t, "limit")
		written := c.Commit(someTag, limit)
		got, _ := written.Checkpoint(someTag)
		if len(written.Metadata) > limit || written.Offset != c.LowWatermark() || got.High > c.High || slices.ContainsFunc(c.Unfinished, got.Finished) {
			t.Fatalf("%+v reads as %+v", written, got)
		}
	})
}

func TestWhatIsRecordableFitsWhicheverOffsetsFinish(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(headBytes, DefaultMetadataBytes).Draw(t, "limit")
		widest := int64(1) << rapid.IntRange(0, 20).Draw(t, "bits of a gap")
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		const first = math.MaxInt64 / 2
		c := Checkpoint{High: first}
		for next := c.High; Recordable(len(c.Unfinished)+1, next-first, limit); next += 1 + random.Int64N(widest) {
			c = Checkpoint{next + 1, append(c.Unfinished, next)}
		}
		if full := len(c.Commit(someTag, limit).Metadata); limit > 1000 && full < limit*85/100 {
			t.Fatalf("only %d of %d bytes are used", full, limit)
		}
		for len(c.Unfinished) > 0 {
			if got, _ := c.Commit(someTag, limit).Checkpoint(someTag); !reflect.DeepEqual(got, c) {
				t.Fatalf("%d of %d offsets are left", len(got.Unfinished), len(c.Unfinished))
			}
			c.Unfinished = slices.DeleteFunc(c.Unfinished, func(int64) bool { return random.IntN(3) == 0 })
		}
	})
}

func TestOnlyAnEpochThatCameWithOurMetadataCounts(t *testing.T) {
	ours := Checkpoint{9, []int64{5}}.Commit(someTag, DefaultMetadataBytes).Metadata
	for c, want := range map[Commit]conn.Position{{5, ours, 3}: {Offset: 9, Epoch: 3}, {5, ours, conn.NoEpoch}: {Offset: 9, Epoch: conn.NoEpoch}, {6, ours, 3}: {Offset: 6, Epoch: conn.NoEpoch}, {5, "", 3}: {Offset: 5, Epoch: conn.NoEpoch}} {
		if point, _ := c.Checkpoint(someTag); c.Position(point) != want {
			t.Errorf("%+v gives %+v, want %+v", c, c.Position(point), want)
		}
	}
}

func FuzzCommitMetadata(f *testing.F) {
	f.Add(int64(5), Checkpoint{99, []int64{5, 6, 70}}.Commit(someTag, DefaultMetadataBytes).Metadata)
	f.Add(int64(0), "lanebus1::0:9223372036854775807:3:62:______________________8")
	f.Add(int64(7), "lanebus1::7:3:1:0:")
	f.Add(int64(7), "lanebus1::7:9:1024:0:AAAA")
	f.Fuzz(func(t *testing.T, offset int64, metadata string) {
		got, _ := Commit{Offset: offset, Metadata: metadata}.Checkpoint(someTag)
		all := append(slices.Clone(got.Unfinished), got.High)
		if got.LowWatermark() != offset || !slices.IsSorted(all) || len(slices.Compact(all)) != len(got.Unfinished)+1 {
			t.Fatalf("it reads as %+v", got)
		}
	})
}
