package kafka

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/IBM/sarama"
)

const (
	// defaultMetadataBytes is the default of the broker's offset.metadata.max.bytes,
	// and maxMetadataBytes the longest string that a commit can carry.
	defaultMetadataBytes = 4096
	maxMetadataBytes     = 1<<15 - 1

	// minWindow messages may be unfinished however little metadata a broker takes,
	// since a few repeats after a hand-over are better than a partition that crawls.
	minWindow = 1024

	// headBytes is the most that the metadata has before its gaps.
	headBytes = 68

	checkpointVersion = "lanebus1"
)

// checkpoint is a group's place in a partition: everything below high is
// finished, except the offsets in unfinished, which rise.
//
// It is committed as its lowest unfinished offset, which is all that other
// clients read, and this metadata:
//
//	lanebus1:<topic tag>:<that offset>:<high>:<count>:<k>:<gaps>
//
// The gaps between the count unfinished offsets are Rice-coded with parameter k,
// in unpadded URL-safe base64. The first release takes a count above 1,024 for
// foreign metadata, and so repeats what was finished above the offset.
type checkpoint struct {
	high       int64
	unfinished []int64
}

// lowWatermark returns the offset below which everything is finished.
func (c checkpoint) lowWatermark() int64 {
	if len(c.unfinished) > 0 {
		return c.unfinished[0]
	}
	return c.high
}

// finished reports whether an offset needs no handling.
func (c checkpoint) finished(offset int64) bool {
	if offset >= c.high {
		return false
	}
	_, found := slices.BinarySearch(c.unfinished, offset)
	return !found
}

// from drops what lies below an offset.
func (c checkpoint) from(offset int64) checkpoint {
	i, _ := slices.BinarySearch(c.unfinished, offset)
	return checkpoint{max(c.high, offset), c.unfinished[i:]}
}

// below drops what lies at or above an offset.
func (c checkpoint) below(offset int64) checkpoint {
	i, _ := slices.BinarySearch(c.unfinished, offset)
	return checkpoint{min(c.high, offset), c.unfinished[:i]}
}

// trimmed says the same in as few offsets as the first release reads, if it can:
// those that lead up to high need no listing.
func (c checkpoint) trimmed() checkpoint {
	for n := len(c.unfinished); n > minWindow && c.unfinished[n-1] == c.high-1; n-- {
		c = checkpoint{c.high - 1, c.unfinished[:n-1]}
	}
	return c
}

// recordable reports whether count offsets, the last span above the first, fit limit
// bytes of metadata. If so, then so does any subset: under one parameter k, an offset
// costs k+1 bits, and each 2^k offsets that are passed over cost at most one.
func recordable(count int, span int64, limit int) bool {
	gaps, room := int64(count-1), int64((limit-headBytes)*6/8*8)
	for k := range int64(63) {
		if gaps*(k+1)+max(span-gaps, 0)>>k <= room {
			return true
		}
	}
	return false
}

// waiting counts the offsets below end that are not finished.
func (c checkpoint) waiting(end int64) int64 {
	below, _ := slices.BinarySearch(c.unfinished, end)
	return int64(below) + max(end-c.high, 0)
}

// topicTag tells a topic from an earlier one of its name. It is empty if the
// broker gives no IDs.
func topicTag(id sarama.Uuid) string {
	if id == (sarama.Uuid{}) {
		return ""
	}
	return hex.EncodeToString(id[:4])
}

// commit encodes the checkpoint within limit bytes. If it must, it forgets the
// highest finished offsets, whose messages may then come again.
func (c checkpoint) commit(tag string, limit int) commit {
	for {
		k, gaps := riceEncode(c.unfinished)
		metadata := fmt.Sprintf("%s:%s:%d:%d:%d:%d:%s", checkpointVersion, tag, c.lowWatermark(), c.high, len(c.unfinished), k,
			base64.RawURLEncoding.EncodeToString(gaps))
		switch {
		case len(metadata) <= limit:
			return commit{offset: c.lowWatermark(), metadata: metadata}
		case len(c.unfinished) == 0:
			return commit{offset: c.high}
		}
		keep := len(c.unfinished) * 3 / 4
		c = checkpoint{c.unfinished[keep], c.unfinished[:keep]}
	}
}

// position is how far the commit's owner had read. Only an epoch that came with our
// own metadata counts: sarama commits the one that it found at its start for ever,
// which after any election would look like a log cut short.
func (c commit) position(point checkpoint) position {
	fields := strings.SplitN(c.metadata, ":", 4)
	if len(fields) < 4 || fields[0] != checkpointVersion || fields[2] != strconv.FormatInt(c.offset, 10) {
		return position{point.high, noEpoch}
	}
	return position{point.high, c.epoch}
}

// checkpoint reads a commit. Metadata that is foreign, damaged, or written for
// another offset says nothing, which can only repeat messages. stale says that
// the commit was made for an earlier topic of the same name.
func (c commit) checkpoint(tag string) (_ checkpoint, stale bool) {
	plain := checkpoint{high: c.offset}
	fields := strings.Split(c.metadata, ":")
	if len(fields) != 7 || fields[0] != checkpointVersion {
		return plain, false
	}
	var numbers [4]int64
	for i := range numbers {
		var err error
		if numbers[i], err = strconv.ParseInt(fields[2+i], 10, 64); err != nil || numbers[i] < 0 {
			return plain, false
		}
	}
	low, high, count, k := numbers[0], numbers[1], numbers[2], numbers[3]
	gaps, err := base64.RawURLEncoding.DecodeString(fields[6])
	if err != nil || low != c.offset || count > int64(len(gaps))*8+1 || k > 62 {
		return plain, false
	}
	if tag != "" && fields[1] != "" && fields[1] != tag {
		return plain, true
	}
	if unfinished := riceDecode(gaps, int(k), int(count), low, high); unfinished != nil {
		return checkpoint{high, unfinished}, false
	}
	return plain, false
}

// riceParameter returns the k that makes the shortest code.
func riceParameter(offsets []int64) (best int) {
	mean := (offsets[len(offsets)-1] - offsets[0]) / int64(len(offsets)-1)
	least := int64(math.MaxInt64)
	for k := min(bits.Len64(uint64(mean)), 62); k >= 0; k-- {
		size := int64(len(offsets)-1) * int64(k+1)
		for i, offset := range offsets[1:] {
			size += (offset - offsets[i] - 1) >> k
		}
		if size > least { // it only grows from here
			break
		}
		best, least = k, size
	}
	return best
}

// riceEncode writes each gap as its high bits in unary and its k low bits.
func riceEncode(offsets []int64) (k int, code []byte) {
	if len(offsets) < 2 {
		return 0, nil
	}
	k = riceParameter(offsets)
	written := 0
	write := func(bit int64) {
		if written%8 == 0 {
			code = append(code, 0)
		}
		code[written/8] |= byte(bit) << (written % 8)
		written++
	}
	for i, offset := range offsets[1:] {
		gap := offset - offsets[i] - 1
		for range gap >> k {
			write(0)
		}
		write(1)
		for shift := range k {
			write(gap >> shift & 1)
		}
	}
	return k, code
}

// riceDecode returns count offsets from first and below high, or nil.
func riceDecode(code []byte, k, count int, first, high int64) []int64 {
	if count == 0 || first >= high {
		return nil
	}
	read := 0
	next := func() int64 {
		read++
		if read > len(code)*8 {
			return 1
		}
		return int64(code[(read-1)/8] >> ((read - 1) % 8) & 1)
	}
	offsets := append(make([]int64, 0, count), first)
	for last := first; len(offsets) < count; offsets = append(offsets, last) {
		var gap int64
		for next() == 0 {
			gap++
		}
		room := high - last - 1
		if gap > room>>k {
			return nil
		}
		gap <<= k
		for shift := range k {
			gap |= next() << shift
		}
		if gap >= room {
			return nil
		}
		last += gap + 1
	}
	if (read+7)/8 != len(code) {
		return nil
	}
	return offsets
}
