package kafka

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/IBM/sarama"
	"pgregory.net/rapid"
)

func TestAssignmentNeverTakesFromAnOwnerAndIsEvenInTwoRounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, count := rapid.IntRange(1, 30).Draw(t, "partitions"), rapid.IntRange(1, 8).Draw(t, "members")
		owned := map[string][]int32{}
		for i := range count {
			owned[strconv.Itoa(i)] = nil
		}
		const leaving = "leaving" // it drains what it owns, and subscribes to nothing
		owned[leaving] = nil
		ids := slices.Sorted(maps.Keys(owned))
		for partition := range int32(size) {
			if i := rapid.IntRange(-1, count).Draw(t, "owner"); i >= 0 {
				owned[ids[i]] = append(owned[ids[i]], partition)
			}
		}
		round := func() (changed bool) {
			members := map[string]sarama.ConsumerGroupMemberMetadata{}
			for id, partitions := range owned {
				meta := sarama.ConsumerGroupMemberMetadata{OwnedPartitions: []*sarama.OwnedPartition{{Topic: "orders", Partitions: partitions}}}
				if id != leaving {
					meta.Topics = []string{"orders"}
				}
				members[id] = meta
			}
			before := maps.Clone(owned)
			for id, topics := range assign(members, map[string]int{"orders": size}) {
				owned[id] = slices.Sorted(slices.Values(topics["orders"]))
				changed = changed || !slices.Equal(owned[id], before[id])
				for other, held := range before {
					if other != id && slices.ContainsFunc(owned[id], func(p int32) bool { return slices.Contains(held, p) }) {
						t.Fatalf("%s gets %v while %s holds %v", id, owned[id], other, held)
					}
				}
			}
			return changed
		}
		round()
		round()
		all := slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(owned))...)))
		if len(all) != size || len(slices.Compact(all)) != size || len(owned[leaving]) > 0 || round() {
			t.Fatalf("it has not settled: %v", owned)
		}
		for id, partitions := range owned {
			if extra := len(partitions) - size/count; id != leaving && extra != 0 && extra != 1 {
				t.Fatalf("it is uneven: %v", owned)
			}
		}
	})
}
