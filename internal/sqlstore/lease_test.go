package sqlstore

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const free = -1

// A rule moves the member at rank one step. owner has each shard's member.
type rule func(owner []int, rank, members int)

func current(owner []int, rank, members int) {
	seen := make([]Owner, len(owner))
	for shard, o := range owner {
		if o == rank {
			seen[shard] = Self
		} else if o != free {
			seen[shard] = Other
		}
	}
	keep, _ := Balance(seen, rank, members, func(shard int) bool {
		owner[shard] = rank
		return true
	})
	for shard, o := range owner {
		if o == rank && !keep[shard] {
			owner[shard] = free
		}
	}
}

// firstRelay wants every members-th shard, and no other.
func firstRelay(owner []int, rank, members int) {
	for shard, o := range owner {
		if wanted := shard%members == rank; wanted && o == free {
			owner[shard] = rank
		} else if !wanted && o == rank {
			owner[shard] = free
		}
	}
}

// firstFeed keeps any shards, up to its quota.
func firstFeed(owner []int, rank, members int) {
	room, before := quota(len(owner), rank, members), slices.Clone(owner)
	for _, from := range []int{rank, free} {
		for shard, o := range before {
			if o == from && room > 0 {
				owner[shard] = rank
				room--
			} else if o == from {
				owner[shard] = free
			}
		}
	}
}

func quota(shards, rank, members int) int {
	if rank < shards%members {
		return shards/members + 1
	}
	return shards / members
}

func TestShardsEndEvenlyOwnedBesideTheFirstReleasesRules(t *testing.T) {
	for name, older := range map[string]rule{"alone": current, "relay": firstRelay, "feed": firstFeed} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			rules := rapid.SliceOfN(rapid.SampledFrom([]rule{current, older}), 1, ShardCount+2).Draw(t, "members")
			owner := rapid.SliceOfN(rapid.IntRange(free, len(rules)-1), 1, ShardCount).Draw(t, "owners")
			ranks := make([]int, len(rules))
			for i := range ranks {
				ranks[i] = i
			}
			order, moved := rapid.Permutation(ranks).Draw(t, "order"), true
			for rounds := 0; moved; rounds++ {
				if moved = false; rounds > 2*ShardCount {
					t.Fatalf("the shards never rest: %v", owner)
				}
				for _, rank := range order {
					before := slices.Clone(owner)
					rules[rank](owner, rank, len(rules))
					moved = moved || !slices.Equal(before, owner)
				}
			}
			counts := map[int]int{}
			for _, o := range owner {
				counts[o]++
			}
			for rank := range rules {
				if counts[rank] != quota(len(owner), rank, len(rules)) {
					t.Fatalf("member %d of %d has %d shards of %v", rank, len(rules), counts[rank], owner)
				}
			}
		}))
	}
}
