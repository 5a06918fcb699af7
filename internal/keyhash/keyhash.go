// Package keyhash maps keys to partitions without linking a Kafka client.
package keyhash

import (
	"hash/crc32"
	"hash/fnv"

	"github.com/lanebus/lanebus/transports"
)

// Partition returns the partition, of n, that the clients named by p pick for key.
func Partition(p transports.Partitioner, key string, n int) int {
	switch p {
	case transports.FNV1a:
		h := fnv.New32a()
		_, _ = h.Write([]byte(key))            // a hash never fails
		remainder := int(int32(h.Sum32())) % n //nolint:gosec // sarama reads the sum as signed
		return max(remainder, -remainder)
	case transports.CRC32:
		return int(int64(crc32.ChecksumIEEE([]byte(key))) % int64(n))
	default:
		return int(murmur2(key)&0x7fffffff) % n
	}
}

// murmur2 is the 32-bit MurmurHash2 with Kafka's seed.
func murmur2(key string) uint32 {
	const seed, mix = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key)) //nolint:gosec // the hash is defined modulo 2^32
	for ; len(key) >= 4; key = key[4:] {
		word := littleEndian(key[:4]) * mix
		h = h*mix ^ (word^word>>24)*mix
	}
	if key != "" {
		h = (h ^ littleEndian(key)) * mix
	}
	h = (h ^ h>>13) * mix
	return h ^ h>>15
}

func littleEndian(text string) (word uint32) {
	for i := range len(text) {
		word |= uint32(text[i]) << (8 * i)
	}
	return word
}
