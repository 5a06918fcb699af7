package records

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/IBM/sarama"
	"golang.org/x/sync/semaphore"
)

const (
	// pieceBytes is how much is unpacked at a time. It takes a usual batch whole.
	pieceBytes = 1<<20 + 1<<18

	keptDecoderBytes = 16 << 20

	// Four small decoders may start at once, or one large one.
	startingBytes    = 16 << 20
	minStartingBytes = startingBytes / 4
)

type piece [pieceBytes]byte

// These bound the whole process, however many partitions it reads.
var (
	pieces   = sync.Pool{New: func() any { return new(piece) }}
	starting = semaphore.NewWeighted(startingBytes)

	// keptDecoders is the memory of the decoders that wait in the middle of a batch.
	// One that gets no share starts over for each piece, which costs only time.
	keptDecoders = semaphore.NewWeighted(keptDecoderBytes)
)

// content is the unpacked inside of one entry, of which it holds a piece.
type content struct {
	limit     int
	oversized bool

	codec    sarama.CompressionCodec
	packed   []byte
	unread   []byte
	unpacked int64 // so far
	complete bool
	piece    *piece

	decoder decoder
	kept    int64 // its share of keptDecoders
}

func (c *content) reset(codec sarama.CompressionCodec, packed []byte) {
	c.dropDecoder()
	c.codec, c.packed, c.unread, c.unpacked = codec, packed, nil, 0
	if c.complete = codec == sarama.CompressionNone; c.complete {
		c.unread = packed
	}
}

func (c *content) close() {
	c.reset(sarama.CompressionNone, nil)
	if c.piece != nil {
		pieces.Put(c.piece)
		c.piece = nil
	}
}

func (c *content) dropDecoder() {
	if c.decoder != nil {
		c.decoder.release()
		keptDecoders.Release(c.kept)
		c.decoder, c.kept = nil, 0
	}
}

// peek returns at least n bytes, unless the content ends first.
func (c *content) peek(n int64) ([]byte, error) {
	if int64(len(c.unread)) >= n || c.complete {
		return c.unread, nil
	}
	if n > int64(c.limit) {
		return nil, ErrTooLarge
	}
	err := c.unpack(int(n))
	if err != nil && !errors.Is(err, ErrTooLarge) {
		err = fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return c.unread, err
}

// take returns the next n bytes, which last until the next call.
func (c *content) take(n int64) ([]byte, error) {
	unread, err := c.peek(n)
	if err != nil {
		return nil, err
	}
	if int64(len(unread)) < n {
		return nil, fmt.Errorf("%w: it ends inside a record", ErrCorrupt)
	}
	c.unread = unread[n:]
	return unread[:n], nil
}

func (c *content) unpack(atLeast int) (err error) {
	cost := decoderCost(c.codec, c.packed)
	if c.decoder == nil {
		weight := min(max(cost, minStartingBytes), startingBytes)
		if c.codec == sarama.CompressionZSTD && c.unpacked == 0 { // most likely it needs no window
			weight = minStartingBytes
		}
		_ = starting.Acquire(context.Background(), weight) // its holders wait for nothing
		defer starting.Release(weight)
	}
	if c.piece == nil {
		c.piece = pieces.Get().(*piece)
	}
	space := c.piece[:]
	if c.codec == sarama.CompressionZSTD && c.unpacked == 0 {
		if c.unread, c.complete, err = unpackZstdWhole(c.packed, space, c.limit); c.complete || err != nil {
			return err
		}
	}
	if c.decoder == nil {
		if c.decoder, err = newDecoder(c.codec, c.packed, c.limit); err != nil {
			return err
		}
		if _, err = io.CopyN(io.Discard, c.decoder, c.unpacked); err != nil {
			return err
		}
	}
	if atLeast > len(space) {
		space = make([]byte, atLeast)
	}
	filled := copy(space, c.unread)
	for filled < len(space) && err == nil {
		var n int
		n, err = c.decoder.Read(space[filled:])
		filled, c.unpacked = filled+n, c.unpacked+int64(n)
	}
	c.unread, c.complete = space[:filled], err == io.EOF //nolint:errorlint // a wrapped EOF is a batch cut short
	c.oversized = c.oversized || c.unpacked > int64(c.limit)
	if err == nil && c.kept == 0 && keptDecoders.TryAcquire(cost) {
		c.kept = cost
	}
	if err != nil || c.kept == 0 {
		c.dropDecoder()
	}
	if c.complete {
		return nil
	}
	return err
}
