package coordinator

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

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
)

const (
	// DefaultMetadataBytes is the default of the broker's offset.metadata.max.bytes.
	DefaultMetadataBytes = 4096

	// MaxMetadataBytes is the longest string that a commit can carry.
	MaxMetadataBytes = 1<<15 - 1

	// MinWindow messages may be unfinished however little metadata a broker takes,
	// since a few repeats after a hand-over are better than a partition that crawls.
	MinWindow = 1024

	// headBytes is the most that the metadata has before its gaps.
	headBytes = 68

	checkpointVersion = "lanebus1"
)

// Checkpoint is a group's place in a partition: everything below High is
// finished, except the offsets in Unfinished, which rise.
//
// It is committed as its lowest unfinished offset, which is all that other
// clients read, and this metadata:
//
//	lanebus1:<topic tag>:<that offset>:<high>:<count>:<k>:<gaps>
//
// The gaps between the count unfinished offsets are Rice-coded with parameter k,
// in unpadded URL-safe base64. The first release takes a count above 1,024 for
// foreign metadata, and so repeats what was finished above the offset.
type Checkpoint struct {
	High       int64
	Unfinished []int64
}

// LowWatermark returns the offset below which everything is finished.
func (c Checkpoint) LowWatermark() int64 {
	if len(c.Unfinished) > 0 {
		return c.Unfinished[0]
	}
	return c.High
}

// Finished reports whether an offset needs no handling.
func (c Checkpoint) Finished(offset int64) bool {
	if offset >= c.High {
		return false
	}
	_, found := slices.BinarySearch(c.Unfinished, offset)
	return !found
}

// From drops what lies below an offset.
func (c Checkpoint) From(offset int64) Checkpoint {
	i, _ := slices.BinarySearch(c.Unfinished, offset)
	return Checkpoint{max(c.High, offset), c.Unfinished[i:]}
}

// Below drops what lies at or above an offset.
func (c Checkpoint) Below(offset int64) Checkpoint {
	i, _ := slices.BinarySearch(c.Unfinished, offset)
	return Checkpoint{min(c.High, offset), c.Unfinished[:i]}
}

// Trimmed says the same in as few offsets as the first release reads, if it can:
// those that lead up to High need no listing.
func (c Checkpoint) Trimmed() Checkpoint {
	for n := len(c.Unfinished); n > MinWindow && c.Unfinished[n-1] == c.High-1; n-- {
		c = Checkpoint{c.High - 1, c.Unfinished[:n-1]}
	}
	return c
}

// Recordable reports whether count offsets, the last span above the first, fit limit
// bytes of metadata. If so, then so does any subset: under one parameter k, an offset
// costs k+1 bits, and each 2^k offsets that are passed over cost at most one.
func Recordable(count int, span int64, limit int) bool {
	gaps, room := int64(count-1), int64((limit-headBytes)*6/8*8)
	for k := range int64(63) {
		if gaps*(k+1)+max(span-gaps, 0)>>k <= room {
			return true
		}
	}
	return false
}

// Waiting counts the offsets below end that are not finished.
func (c Checkpoint) Waiting(end int64) int64 {
	below, _ := slices.BinarySearch(c.Unfinished, end)
	return int64(below) + max(end-c.High, 0)
}

// TopicTag tells a topic from an earlier one of its name. It is empty if the
// broker gives no IDs.
func TopicTag(id sarama.Uuid) string {
	if id == (sarama.Uuid{}) {
		return ""
	}
	return hex.EncodeToString(id[:4])
}

// Commit encodes the checkpoint within limit bytes. If it must, it forgets the
// highest finished offsets, whose messages may then come again.
func (c Checkpoint) Commit(tag string, limit int) Commit {
	for {
		k, gaps := riceEncode(c.Unfinished)
		metadata := fmt.Sprintf("%s:%s:%d:%d:%d:%d:%s", checkpointVersion, tag, c.LowWatermark(), c.High, len(c.Unfinished), k,
			base64.RawURLEncoding.EncodeToString(gaps))
		switch {
		case len(metadata) <= limit:
			return Commit{Offset: c.LowWatermark(), Metadata: metadata}
		case len(c.Unfinished) == 0:
			return Commit{Offset: c.High}
		}
		keep := len(c.Unfinished) * 3 / 4
		c = Checkpoint{c.Unfinished[keep], c.Unfinished[:keep]}
	}
}

// Position is how far the commit's owner had read. Only an epoch that came with our
// own metadata counts: sarama commits the one that it found at its start for ever,
// which after any election would look like a log cut short.
func (c Commit) Position(point Checkpoint) conn.Position {
	fields := strings.SplitN(c.Metadata, ":", 4)
	if len(fields) < 4 || fields[0] != checkpointVersion || fields[2] != strconv.FormatInt(c.Offset, 10) {
		return conn.Position{Offset: point.High, Epoch: conn.NoEpoch}
	}
	return conn.Position{Offset: point.High, Epoch: c.Epoch}
}

// Checkpoint reads a commit. Metadata that is foreign, damaged, or written for
// another offset says nothing, which can only repeat messages. stale says that
// the commit was made for an earlier topic of the same name.
func (c Commit) Checkpoint(tag string) (_ Checkpoint, stale bool) {
	plain := Checkpoint{High: c.Offset}
	fields := strings.Split(c.Metadata, ":")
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
	if err != nil || low != c.Offset || count > int64(len(gaps))*8+1 || k > 62 {
		return plain, false
	}
	if tag != "" && fields[1] != "" && fields[1] != tag {
		return plain, true
	}
	if unfinished := riceDecode(gaps, int(k), int(count), low, high); unfinished != nil {
		return Checkpoint{high, unfinished}, false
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
