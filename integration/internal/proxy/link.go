package proxy

import (
	"bytes"
	"net"
	"sync"
	"time"
)

// A link is a client's connection and the one made for it to the server.
type link struct {
	proxy          *Proxy
	client, server net.Conn
	closed         chan struct{}
	close          func()
	damaged        bool // it lost a reply; guarded by proxy.mu
}

// A source returns the next bytes to forward.
type source func() ([]byte, error)

func (p *Proxy) serve(client net.Conn, address string) {
	defer client.Close()
	if f, _ := p.current(); f.refuse {
		return
	}
	server, err := net.DialTimeout("tcp", address, 10*time.Second)
	if err != nil {
		return
	}
	l := &link{proxy: p, client: client, server: server, closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() {
		close(l.closed)
		client.Close()
		server.Close()
	})
	defer l.close()
	if !p.admit(l) {
		return
	}
	defer p.forget(l)

	requests, replies := chunksOf(client), chunksOf(server)
	if p.kafka {
		requests, replies = p.kafkaFrames(client, server)
	}
	var directions sync.WaitGroup
	directions.Go(func() { l.forward(requests, server) })
	directions.Go(func() { l.forward(replies, client) })
	directions.Wait()
}

func (p *Proxy) admit(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.faults.refuse {
		return false
	}
	p.links[l] = struct{}{}
	return true
}

func (p *Proxy) forget(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

func chunksOf(conn net.Conn) source {
	buffer := make([]byte, 32<<10)
	return func() ([]byte, error) {
		n, err := conn.Read(buffer)
		return bytes.Clone(buffer[:n]), err
	}
}

// forward reads ahead of its writes, so that a delay adds latency without
// dividing throughput.
func (l *link) forward(next source, to net.Conn) {
	type chunk struct {
		data []byte
		read time.Time
		last bool
	}
	chunks := make(chan chunk, 16)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer l.close()
	reader.Go(func() {
		for l.passable(time.Time{}) {
			data, err := next()
			select {
			case chunks <- chunk{data, time.Now(), err != nil}:
			case <-l.closed:
			}
			if err != nil {
				return
			}
		}
	})
	for {
		select {
		case c := <-chunks:
			if !l.passable(c.read) || c.last || !l.write(to, c.data) {
				return
			}
		case <-l.closed:
			return
		}
	}
}

// passable waits until bytes read at the given time may pass, or the link closes.
func (l *link) passable(read time.Time) bool {
	for {
		f, changed := l.proxy.current()
		var due <-chan time.Time
		if !f.blackHole {
			wait := time.Until(read.Add(f.delay))
			if wait <= 0 {
				return true
			}
			due = time.After(wait)
		}
		select {
		case <-due:
		case <-changed:
		case <-l.closed:
			return false
		}
	}
}

func (l *link) write(to net.Conn, data []byte) bool {
	counter := &l.proxy.sent
	if to == l.client {
		counter = &l.proxy.received
	}
	defer counter.Add(int64(len(data)))
	if to == l.client && l.dropsReplies() {
		return true
	}
	_, err := to.Write(data)
	return err == nil
}

func (l *link) dropsReplies() bool {
	l.proxy.mu.Lock()
	defer l.proxy.mu.Unlock()
	l.damaged = l.damaged || l.proxy.faults.dropReplies
	return l.damaged
}
