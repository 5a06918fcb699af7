package conn

import (
	"bufio"
	"context"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	readBufferBytes = 64 << 10
	flushBytes      = 32 << 10  // written even while it is corked
	fullBytes       = 256 << 10 // publishers wait beyond this
)

// Socket stands between the AMQP client and the network. The client flushes
// after every message and its writes ignore contexts; here they are gathered
// into few system calls and never block. Publishers bound the buffer by waiting
// for room, and all else that is written is small and bounded by the prefetch.
//
// It has no SetReadDeadline, which the client would call for every frame.
type Socket struct {
	raw     net.Conn // closing it ends a blocked write, also under TLS
	stream  io.Writer
	network *inbound

	// Only the client's reader uses these.
	in        *bufio.Reader
	unread    int64 // of the frame that the client is reading
	delivery  Delivery
	unflushed []*tapped

	Life context.Context //nolint:containedctx // ends with the socket, and holds the reason
	end  context.CancelCauseFunc

	turns     atomic.Uint64 // odd while the client's reader is in Read
	abandoned atomic.Bool   // by the client's reader

	paused   atomic.Pointer[chan struct{}] // closed when reading may go on
	frameMax atomic.Int64
	taps     atomic.Pointer[map[string]*tapped] // by consumer tag; replaced under mu, never changed

	mu       sync.Mutex
	tapCount int
	pending  []byte
	corks    int
	room     chan struct{} // closed when pending is taken; nil if nobody waits
	wake     chan struct{}
}

func newSocket(raw net.Conn, stream io.ReadWriter) *Socket {
	s := &Socket{raw: raw, stream: stream, network: &inbound{raw: raw, stream: stream}, wake: make(chan struct{}, 1)}
	s.in = bufio.NewReaderSize(s.network, readBufferBytes)
	s.taps.Store(&map[string]*tapped{})
	s.Life, s.end = context.WithCancelCause(context.Background())
	return s
}

// Read never goes past the end of a frame. So when it begins
// the next, the client has dealt with all that came before.
func (s *Socket) Read(p []byte) (n int, err error) {
	s.turns.Add(1)
	defer s.turns.Add(1)
	if s.unread == 0 {
		s.unread, err = s.nextFrame()
	}
	if err == nil {
		s.awaitResume()
		n, err = s.in.Read(p[:min(int64(len(p)), s.unread)])
		s.unread -= int64(n)
	}
	if err != nil {
		s.fail(err)
	}
	return n, err
}

func (s *Socket) awaitResume() {
	if resumed := s.paused.Load(); resumed != nil {
		s.flushTaps()
		select {
		case <-*resumed:
		case <-s.Life.Done():
		}
	}
}

// Pause stops reading, which is the only way to slow a consumer that has
// been granted more messages than fit in memory.
func (s *Socket) Pause() (resume func()) {
	resumed := make(chan struct{})
	s.paused.Store(&resumed)
	return func() {
		s.paused.Store(nil)
		close(resumed)
	}
}

// Write fails only if the reader is stuck. Otherwise that reports a dead socket,
// after it has passed on the returns and confirms that came before.
func (s *Socket) Write(p []byte) (int, error) {
	if s.abandoned.Load() {
		return 0, errStuckReader
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, p...)
	if s.corks == 0 || len(s.pending) >= flushBytes {
		Signal(s.wake)
	}
	return len(p), nil
}

// Cork gathers what is written until uncork.
func (s *Socket) Cork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks++
}

// Uncork sends what was gathered.
func (s *Socket) Uncork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks--
	if len(s.pending) > 0 {
		Signal(s.wake)
	}
}

// AwaitRoom waits while too much is yet to be sent.
func (s *Socket) AwaitRoom(ctx context.Context) error {
	for {
		s.mu.Lock()
		if len(s.pending) < fullBytes {
			s.mu.Unlock()
			return nil
		}
		if s.room == nil {
			s.room = make(chan struct{})
		}
		room := s.room
		s.mu.Unlock()
		if err := s.await(ctx, room); err != nil {
			return err
		}
	}
}

// await waits for event, unless ctx or the socket ends first.
func (s *Socket) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.Life.Done():
		return context.Cause(s.Life)
	}
}

// flush writes until the socket ends.
func (s *Socket) flush() {
	var out []byte
	for {
		select {
		case <-s.wake:
		case <-s.Life.Done():
			return
		}
		// One confirm wakes many publishers. Those that are ready to run share this write.
		runtime.Gosched()
		s.mu.Lock()
		out, s.pending = s.pending, out[:0]
		if s.room != nil {
			close(s.room)
			s.room = nil
		}
		s.mu.Unlock()
		if len(out) == 0 {
			continue
		}
		if _, err := s.stream.Write(out); err != nil {
			s.fail(err)
		}
		if cap(out) > 4*fullBytes {
			out = nil
		}
	}
}

func (s *Socket) fail(cause error) {
	s.end(cause)
	_ = s.raw.Close() // it may be closed already
}

// Close drops whatever is yet to be sent.
func (s *Socket) Close() error {
	s.fail(net.ErrClosed)
	return nil
}

// Signal wakes c's reader, and never waits.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
