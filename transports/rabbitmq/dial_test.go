package rabbitmq

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"
)

func TestTLSAlertInPlaceOfAHandshakeNamesTheScheme(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var server sync.WaitGroup
	defer server.Wait()
	defer listener.Close()
	server.Go(func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		// It stays open, so the client reads the alert before any hang-up.
		if _, err := io.CopyN(io.Discard, conn, 8); err == nil {
			_, _ = conn.Write([]byte{0x15, 3, 3, 0, 2, 2, 10})
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	if _, err := Open(t.Context(), "amqp://"+listener.Addr().String(), nil); err == nil || !strings.Contains(err.Error(), "amqps://") {
		t.Errorf("got %v, want a hint at amqps://", err)
	}
}
