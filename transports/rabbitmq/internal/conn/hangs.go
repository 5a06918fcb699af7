package conn

import (
	"errors"
	"time"
)

// Heartbeats find a broker that is gone. These find what hangs while they go on.
const (
	// readerPatience is well above the 5 s for which the client waits on a listener.
	readerPatience = 15 * time.Second

	// unansweredTimeout also covers a session's waits for locks and for the inspector.
	unansweredTimeout = 5 * time.Minute
)

var errStuckReader = errors.New("the client has stopped reading, as it does at an answer that no request awaits")

// watchReader ends the connection if the client's reader stays away from the socket. It waits
// for ever to hand over an answer that nobody awaits, which it gets if a channel's number is
// used again after both sides closed it at once. It then misses even the socket's end.
func (c *Connection) watchReader() {
	for {
		before := c.Socket.turns.Load()
		select {
		case <-c.gone:
			return
		case <-time.After(readerPatience):
		}
		if before%2 == 0 && c.Socket.turns.Load() == before {
			c.Socket.abandoned.Store(true)
			c.Socket.fail(errStuckReader)
			_ = c.Client.UpdateSecret("", "") // nothing is sent: only a failed write makes the client end its calls
			return
		}
	}
}

// Bound ends the connection if the session comes to no further request for a long time before
// done. A request that the broker never answers would otherwise keep its caller's locks for ever.
func (s *Session) Bound() (done func()) {
	c := s.Conn
	s.silence = time.AfterFunc(unansweredTimeout, func() {
		if c.Alarm() == nil { // or else the broker has said why it waits
			c.Socket.fail(ErrNoReply)
		}
	})
	return func() {
		s.silence.Stop()
		s.silence = nil
	}
}
