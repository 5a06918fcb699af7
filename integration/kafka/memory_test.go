//go:build chaos

package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

const readerVariable = "LANEBUS_TEST_READER" // a role, a topic and a number of records

// The backlog lies in a dead-letter topic, which every kind of reader can read.
func TestCompressedBacklogIsReadInBoundedMemory(t *testing.T) {
	body := []byte(`{"items":[` + strings.Repeat(`{"sku":"A-1","quantity":1},`, 380) + `{}]}`)
	for name, c := range map[string]struct {
		codec                           kgo.CompressionCodec
		records, partitions, batchBytes int32
	}{
		"zstd":              {kgo.ZstdCompression(), 100_000, 1, 1 << 20},
		"zstd-huge-batches": {kgo.ZstdCompression(), 48_000, 8, 64 << 20},
		"gzip":              {kgo.GzipCompression(), 40_000, 8, 1 << 20},
		"lz4":               {kgo.Lz4Compression(), 40_000, 8, 16 << 20},
		"snappy":            {kgo.SnappyCompression(), 40_000, 8, 16 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, testenv.Kafka(t), testenv.Name(t), 1)
			r.createTopic(r.sub.DeadLetters(), c.partitions, "max.message.bytes=8000000")
			writer := r.client(kgo.ProducerBatchCompression(c.codec), kgo.ProducerBatchMaxBytes(c.batchBytes), kgo.ManualFlushing(), kgo.MaxBufferedRecords(int(c.records)))
			var produced kgo.FirstErrPromise
			for i := range c.records {
				writer.Produce(t.Context(), &kgo.Record{Topic: r.sub.DeadLetters(), Partition: i % c.partitions, Value: body}, produced.Promise())
			}
			r.must(errors.Join(writer.Flush(t.Context()), produced.Err()))
			for _, role := range []string{"lag", "consume", "tail", "walk"} {
				child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestReaderProcess$")
				child.Env = append(os.Environ(), fmt.Sprint(readerVariable, "=", role, " ", r.topic.Name, " ", c.records))
				output, err := child.CombinedOutput()
				peak := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(output)
				if err != nil || peak == nil {
					t.Fatalf("%s: %v\n%s", role, err, output)
				}
				kib, _ := strconv.Atoi(string(peak[1]))
				if t.Logf("%s: %d MiB", role, kib>>10); kib>>10 >= 300 {
					t.Errorf("%s took %d MiB, want under 300", role, kib>>10)
				}
			}
		})
	}
}

func TestReaderProcess(t *testing.T) {
	var role, topic string
	var want int64
	if _, err := fmt.Sscan(os.Getenv(readerVariable), &role, &topic, &want); err != nil {
		t.Skip("it is the child of another test")
	}
	r := newRig(t, os.Getenv("KAFKA_URL"), topic, 0)
	owner := r.sub
	r.topic.Name, r.sub.Topic = owner.DeadLetters(), owner.DeadLetters()
	var read atomic.Int64
	switch role {
	case "lag":
		r.declare()
		read.Store(r.waiting())
	case "consume":
		b, err := bus.New(r.transport, nil)
		r.must(err)
		ctx, done := context.WithCancel(t.Context())
		slowUntil := time.Now().Add(2 * time.Second) // for every buffer to fill
		r.must(r.topic.Subscribe(ctx, b, r.sub.Name, func(context.Context, message) error {
			if time.Sleep(time.Until(slowUntil)); read.Add(1) == want {
				done()
			}
			return nil
		}, nil))
		r.must(b.Run(ctx))
	case "tail":
		ctx, done := context.WithCancel(t.Context())
		r.must(r.transport.Tail(ctx, r.topic.Name, transports.Target{Start: transports.Earliest}, func() {}, func(transports.Delivery) error {
			if read.Add(1) == want {
				done()
			}
			return nil
		}))
	case "walk":
		r.must(r.transport.WalkDeadLetters(t.Context(), owner, func(transports.Message) (transports.DeadLetterAction, error) {
			read.Add(1)
			return transports.Keep, nil
		}))
	}
	if read.Load() != want {
		t.Errorf("read %d, want %d", read.Load(), want)
	}
	status, err := os.ReadFile("/proc/self/status")
	r.must(err)
	fmt.Println(string(status))
}
