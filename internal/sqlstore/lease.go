package sqlstore

import "time"

// Relays and feeds divide their work by one protocol. Each member renews a lease,
// and learns who else has one, in an order on which all agree. It then calls
// [Balance]. A shard is free once its owner gives it up or its lease runs out.
// Leases only decide who should work: a relay checks its assignment with every
// read, and a feed its token with every write.

// RenewEvery is how often a member renews a lease of that length.
func RenewEvery(lease time.Duration) time.Duration { return min(lease/5, time.Second) }

// Owner is who has a shard, as one member sees it.
type Owner int

// The owners.
const (
	Nobody Owner = iota
	Self
	Other
)

// Balance returns the shards that the member at rank, among members, works on
// from now, and whether that is its whole quota. It must give up its others.
// take tries to get a free shard. A member with a negative rank gets none.
//
// What is left over goes to the first ranks, so that a newcomer does not take a
// publisher's only shard. A member prefers every members-th shard from its rank,
// and fills its quota with any. Both halves are needed beside older processes:
// their relays take only those preferred shards, and their feeds keep any.
func Balance(owners []Owner, rank, members int, take func(shard int) bool) (keep []bool, full bool) {
	keep = make([]bool, len(owners))
	if rank < 0 {
		return keep, true
	}
	room := (len(owners) - rank + members - 1) / members
	try := func(shard int) {
		if room > 0 && (owners[shard] == Self || owners[shard] == Nobody && take(shard)) {
			keep[shard] = true
			room--
		}
	}
	for shard := rank; shard < len(owners); shard += members {
		try(shard)
	}
	for _, wanted := range [...]Owner{Self, Nobody} {
		for shard, owner := range owners {
			if owner == wanted && shard%members != rank {
				try(shard)
			}
		}
	}
	return keep, room == 0
}
