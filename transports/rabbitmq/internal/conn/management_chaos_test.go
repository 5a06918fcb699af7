//go:build chaos

package conn

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

const anyBinding = "/bindings?src=a&dstq=b&key=c"

// dialManagement returns a link with no session yet, whose Close cuts its socket.
func dialManagement(ctx context.Context) (*ManagementLink, error) {
	broker, err := amqp.ParseURI(os.Getenv("RABBITMQ_URL"))
	if err != nil {
		return nil, fmt.Errorf("RABBITMQ_URL, which make chaos sets: %w", err)
	}
	raw, err := net.Dial("tcp", net.JoinHostPort(broker.Host, strconv.Itoa(broker.Port)))
	if err != nil {
		return nil, err
	}
	link := &ManagementLink{watch: newCreditWatch(raw), Close: func() { _ = raw.Close() }}
	link.conn, err = amqp10.NewConn(ctx, link.watch, &amqp10.ConnOptions{HostName: "vhost:" + broker.Vhost, SASLType: amqp10.SASLTypePlain(broker.Username, broker.Password)})
	return link, err
}

// It takes more threads than cores for a request to overtake the credit.
func TestANewSessionHasCreditForItsFirstAnswer(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4 * runtime.NumCPU()))
	open := func() error {
		link, err := dialManagement(t.Context())
		if err != nil {
			return err
		}
		defer link.conn.Close()
		for sessions := 1; sessions <= 4 && err == nil; sessions++ {
			_, err = link.Get(t.Context(), slices.Repeat([]string{anyBinding}, sessions), sessions)
		}
		return err
	}
	var openers errgroup.Group
	openers.SetLimit(8)
	for range 1000 {
		openers.Go(open)
	}
	if err := openers.Wait(); err != nil {
		t.Error(err)
	}
}

// The moment is narrow, and cannot be hit through the transport's API. go-amqp by itself hangs in about 1 try of 150.
func TestAnInspectionEndsWhenItsConnectionIsCutUnderAWrite(t *testing.T) {
	paths := slices.Repeat([]string{anyBinding}, 50)
	var cutters, gets sync.WaitGroup
	var running atomic.Int32
	cut := func(after time.Duration) error {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		link, err := dialManagement(ctx)
		if err != nil {
			return err
		}
		defer link.Close()
		if err := link.attach(ctx); err != nil {
			return err
		}
		running.Add(1)
		gets.Go(func() {
			defer running.Add(-1)
			_, _ = link.Get(ctx, paths, 1) // any result will do
		})
		time.Sleep(after)
		return nil
	}
	for range 16 {
		cutters.Go(func() {
			for try := range 150 {
				if err := cut(time.Duration(try%20) * 25 * time.Microsecond); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	cutters.Wait()
	ended := make(chan struct{})
	go func() { gets.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(2 * InspectTimeout):
		t.Errorf("%d inspections hang", running.Load())
	}
}
