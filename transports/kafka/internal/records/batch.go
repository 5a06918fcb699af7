package records

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/IBM/sarama"
)

// Where the fields of a record batch are (KIP-98). A message of the formats before
// it has its offset, length and magic byte in the same places.
const (
	atLength     = 8
	atEpoch      = 12
	atMagic      = 16
	atCRC        = 17
	atAttributes = 21
	atLastDelta  = 23
	atFirstTime  = 27
	atMaxTime    = 35
	atProducer   = 43
	atCount      = 57
	atRecords    = 61

	prefixBytes = atLength + 4
	batchMagic  = 2

	maskCodec         = 0x07
	maskLogAppendTime = 0x08
	maskTransactional = 0x10
	maskControl       = 0x20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// entry is a whole record batch, or a whole legacy message.
type entry []byte

func (e entry) legacy() bool { return e[atMagic] < batchMagic }

func (e entry) has(mask byte) bool { return e.attributes()&mask != 0 }

func (e entry) codec() sarama.CompressionCodec {
	return sarama.CompressionCodec(e.attributes() & maskCodec)
}

func (e entry) attributes() byte {
	if e.legacy() {
		return e[atLegacyAttributes]
	}
	return e[atAttributes+1]
}

// last is the offset at which the entry ends, even if compaction took that record.
func (e entry) last() int64 {
	if e.legacy() {
		return int64At(e, 0)
	}
	return int64At(e, 0) + int64(int32At(e, atLastDelta))
}

func (e entry) check() error {
	var intact bool
	switch {
	case len(e) <= atLegacyAttributes:
	case e[atMagic] > batchMagic:
		return fmt.Errorf("%w: the batch at offset %d is of the unknown format %d", ErrCorrupt, int64At(e, 0), e[atMagic])
	case e.legacy():
		intact = crc32.ChecksumIEEE(e[atMagic:]) == uint32(int32At(e, atLegacyCRC))
	case len(e) >= atRecords:
		intact = crc32.Checksum(e[atAttributes:], castagnoli) == uint32(int32At(e, atCRC))
	}
	if !intact {
		return fmt.Errorf("%w: the batch at offset %d fails its checksum", ErrCorrupt, int64At(e, 0))
	}
	return nil
}

// entrySize reads the length in an entry's prefix.
func entrySize(prefix []byte) int64 { return prefixBytes + int64(max(int32At(prefix, atLength), 0)) }

// Span is the whole and intact batches that a fetch brought for one partition.
type Span struct {
	From, Next int64 // the offsets that it covers
	Epoch      int32 // of the leader that wrote its last batch, or -1
	CutShort   int64 // the size of the batch after it, if the fetch brought a part of that

	aborted []abortedTransaction
	data    []byte
}

// Size is the memory that the span keeps.
func (s *Span) Size() int { return cap(s.data) }

// Span checks the partition's batches, fetched from an offset, and unpacks none.
// It stops before a corrupt one, which is an error once it comes first.
func (p *Partition) Span(from int64) (Span, error) {
	s := Span{From: from, Next: from, Epoch: -1, aborted: p.aborted, data: p.data[:0]}
	slices.SortFunc(s.aborted, func(a, b abortedTransaction) int { return cmp.Compare(a.first, b.first) })
	for rest := p.data; len(rest) >= prefixBytes; rest = p.data[len(s.data):] {
		size := entrySize(rest)
		if size > int64(len(rest)) {
			s.CutShort = size
			break
		}
		e := entry(rest[:size])
		if err := e.check(); err != nil {
			if s.Next == from {
				return Span{}, err
			}
			break
		}
		s.data, s.Next = s.data[:len(s.data)+len(e)], max(s.Next, e.last()+1)
		if !e.legacy() {
			s.Epoch = int32At(e, atEpoch)
		}
	}
	return s, nil
}
