package records

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/IBM/sarama"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// decoder unpacks one batch as a stream.
type decoder interface {
	io.Reader
	cost() int64 // roughly the memory that it holds
	release()
}

const smallDecoderBytes = 128 << 10

var (
	gzipDecoders = sync.Pool{New: func() any { return new(gzipDecoder) }}
	lz4Decoders  = sync.Pool{New: func() any { return &lz4Decoder{Reader: lz4.NewReader(nil)} }}
	snappyBlocks = sync.Pool{New: func() any { return new(snappyDecoder) }}
	zstdStreams  = sync.Pool{New: func() any { return newZstd() }}
	zstdWholes   = sync.Pool{New: func() any { return newZstd(zstd.WithDecodeAllCapLimit(true)) }}
)

func newDecoder(codec sarama.CompressionCodec, packed []byte, limit int) (decoder, error) {
	switch codec {
	case sarama.CompressionGZIP:
		d := gzipDecoders.Get().(*gzipDecoder)
		d.packed.Reset(packed)
		return d, d.Reset(&d.packed)
	case sarama.CompressionSnappy:
		d := snappyBlocks.Get().(*snappyDecoder)
		*d = snappyDecoder{packed: packed, block: d.block, limit: limit}
		if len(packed) >= xerialHeaderBytes && bytes.HasPrefix(packed, xerialMagic) {
			d.packed, d.framed = packed[xerialHeaderBytes:], true
		}
		return d, nil
	case sarama.CompressionLZ4:
		d := lz4Decoders.Get().(*lz4Decoder)
		d.Reset(bytes.NewReader(packed))
		if d.blockBytes = 4 << 20; len(packed) > 5 {
			d.blockBytes = 256 << (2 * (packed[5] >> 4 & 7)) // as the frame's descriptor says
		}
		return d, nil
	case sarama.CompressionZSTD:
		d := &zstdDecoder{Decoder: zstdStreams.Get().(*zstd.Decoder), window: zstdWindow(packed)}
		return d, d.ResetWithOptions(bytes.NewReader(packed), zstd.WithDecoderMaxWindow(uint64(max(limit, zstd.MinWindowSize))))
	default:
		return nil, fmt.Errorf("unknown compression %d", codec)
	}
}

type gzipDecoder struct {
	gzip.Reader
	packed bytes.Reader
}

func (d *gzipDecoder) cost() int64 { return smallDecoderBytes }

func (d *gzipDecoder) release() {
	d.packed.Reset(nil)
	gzipDecoders.Put(d)
}

type lz4Decoder struct {
	*lz4.Reader
	blockBytes int64
}

func (d *lz4Decoder) cost() int64 { return 2 * d.blockBytes }

func (d *lz4Decoder) release() {
	d.Reset(nil)
	lz4Decoders.Put(d)
}

// newZstd makes a decoder that starts no goroutine, and so needs no closing.
func newZstd(options ...zstd.DOption) *zstd.Decoder {
	d, _ := zstd.NewReader(nil, append(options, zstd.WithDecoderConcurrency(1))...) // the options are valid
	return d
}

type zstdDecoder struct {
	*zstd.Decoder
	window int64
}

func (d *zstdDecoder) Read(into []byte) (int, error) {
	n, err := d.Decoder.Read(into)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		err = ErrTooLarge
	}
	return n, err
}

func (d *zstdDecoder) cost() int64 { return d.window + 1<<20 }

func (d *zstdDecoder) release() {
	if _ = d.Reset(nil); d.cost() <= keptDecoderBytes {
		zstdStreams.Put(d.Decoder)
	}
}

// zstdWindow is how much of its output a stream must remember.
func zstdWindow(packed []byte) int64 {
	var header zstd.Header
	if header.Decode(packed) == nil && header.SingleSegment {
		header.WindowSize = header.FrameContentSize
	}
	return int64(min(header.WindowSize, 1<<40))
}

// unpackZstdWhole spares a batch that fits into space the window of a stream, which
// the highest levels set far above the size of their batches.
func unpackZstdWhole(packed, space []byte, limit int) (content []byte, fits bool, err error) {
	d := zstdWholes.Get().(*zstd.Decoder)
	defer zstdWholes.Put(d)
	for {
		content, err = d.DecodeAll(packed, space[:0])
		switch {
		case errors.Is(err, zstd.ErrWindowSizeExceeded):
			return nil, false, ErrTooLarge
		case !errors.Is(err, zstd.ErrDecoderSizeExceeded):
			return content, err == nil, err
		case zstdWindow(packed) <= int64(limit):
			return nil, false, nil
		case len(space) >= limit:
			return nil, false, ErrTooLarge
		}
		space = make([]byte, min(4*len(space), limit))
	}
}

// Java clients frame snappy's blocks as the xerial library does; others send one bare block.
var xerialMagic = []byte("\x82SNAPPY\x00")

const xerialHeaderBytes = 16

type snappyDecoder struct {
	packed, block, unread []byte
	framed                bool
	limit                 int
}

func (d *snappyDecoder) Read(into []byte) (int, error) {
	if len(d.unread) == 0 {
		if len(d.packed) == 0 {
			return 0, io.EOF
		}
		in, next := fields{}, d.packed
		if d.framed {
			in.rest = d.packed
			next = in.sized()
		}
		size, err := s2.DecodedLen(next)
		if err != nil {
			return 0, err
		}
		if size > d.limit {
			return 0, ErrTooLarge
		}
		if d.block, err = s2.Decode(d.block[:cap(d.block)], next); err != nil {
			return 0, err
		}
		d.packed, d.unread = in.rest, d.block
	}
	n := copy(into, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

func (d *snappyDecoder) cost() int64 { return max(int64(cap(d.block)), smallDecoderBytes) }

func (d *snappyDecoder) release() {
	d.packed, d.unread = nil, nil
	snappyBlocks.Put(d)
}
