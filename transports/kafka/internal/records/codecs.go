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
	release()
}

const smallDecoderBytes = 128 << 10

var (
	gzipDecoders = sync.Pool{New: func() any { return new(gzipDecoder) }}
	lz4Decoders  = sync.Pool{New: func() any { return &lz4Decoder{Reader: lz4.NewReader(nil)} }}
	zstdStreams  = sync.Pool{New: func() any { return newZstd() }}
	zstdWholes   = sync.Pool{New: func() any { return newZstd(zstd.WithDecodeAllCapLimit(true)) }}
)

// decoderCost is roughly the memory that a decoder holds for a batch.
func decoderCost(codec sarama.CompressionCodec, packed []byte) int64 {
	switch {
	case codec == sarama.CompressionZSTD:
		return zstdWindow(packed) + 1<<20
	case codec == sarama.CompressionLZ4 && len(packed) > 5:
		return 2 * 256 << (2 * (packed[5] >> 4 & 7)) // two blocks, of the size in the frame's descriptor
	case codec == sarama.CompressionSnappy:
		block, _ := newSnappy(packed).nextBlock()
		size, _ := s2.DecodedLen(block)
		return max(int64(size), smallDecoderBytes)
	default:
		return smallDecoderBytes
	}
}

func newDecoder(codec sarama.CompressionCodec, packed []byte, limit int) (decoder, error) {
	switch codec {
	case sarama.CompressionGZIP:
		d := gzipDecoders.Get().(*gzipDecoder)
		d.packed.Reset(packed)
		return d, d.Reset(&d.packed)
	case sarama.CompressionSnappy:
		d := newSnappy(packed)
		d.limit = limit
		return d, nil
	case sarama.CompressionLZ4:
		d := lz4Decoders.Get().(*lz4Decoder)
		d.Reset(bytes.NewReader(packed))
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

func (d *gzipDecoder) release() {
	d.packed.Reset(nil)
	gzipDecoders.Put(d)
}

type lz4Decoder struct{ *lz4.Reader }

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

func (d *zstdDecoder) release() {
	if _ = d.Reset(nil); d.window < keptDecoderBytes {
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
