package kafka

import (
	"cmp"
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

func subscribes(member *sarama.ConsumerGroupMemberMetadata, topic string) bool {
	return slices.Contains(member.Topics, topic)
}

// assign spreads each topic's partitions evenly over the members that subscribe
// to it, moving as few as it can. A partition that must move goes to nobody this
// time: its owner drains it, commits, and joins again without it.
func assign(members map[string]sarama.ConsumerGroupMemberMetadata, sizes map[string]int) map[string]map[string][]int32 {
	ids := slices.Sorted(maps.Keys(members))
	plan := map[string]map[string][]int32{}
	owners := map[topicPartition]string{}
	for _, id := range ids {
		plan[id] = map[string][]int32{}
		for _, owned := range members[id].OwnedPartitions {
			for _, partition := range owned.Partitions {
				tp := topicPartition{owned.Topic, partition}
				if rival, taken := owners[tp]; !taken || members[rival].GenerationID < members[id].GenerationID {
					owners[tp] = id
				}
			}
		}
	}
	for topic, size := range sizes {
		held := map[string][]int32{}
		var free []int32
		for partition := range int32(size) {
			if owner, taken := owners[topicPartition{topic, partition}]; taken {
				held[owner] = append(held[owner], partition)
			} else {
				free = append(free, partition)
			}
		}
		readers := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !subscribes(new(members[id]), topic) })
		// Those who hold the most get the larger shares.
		slices.SortStableFunc(readers, func(a, b string) int { return cmp.Compare(len(held[b]), len(held[a])) })
		for rank, id := range readers {
			share := size / len(readers)
			if rank < size%len(readers) {
				share++
			}
			kept := held[id][:min(len(held[id]), share)]
			gained := min(share-len(kept), len(free))
			if partitions := slices.Concat(kept, free[:gained]); len(partitions) > 0 {
				plan[id][topic] = partitions
			}
			free = free[gained:]
		}
	}
	return plan
}
