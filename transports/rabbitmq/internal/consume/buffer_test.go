package consume

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/wire"
)

// narrowWindow takes deliveries while it has room.
type narrowWindow struct {
	transports.Window
	room  int
	taken []transports.Delivery
}

func (w *narrowWindow) Offer(deliveries []transports.Delivery) int {
	n := min(w.room, len(deliveries))
	w.room, w.taken = w.room-n, append(w.taken, deliveries[:n]...)
	return n
}

func testBuffer(log io.Writer) *buffer {
	return &buffer{budget: &bufferBudget{
		limit: 4000, queues: 1, prefetch: 256, pause: func() func() { return func() {} }, log: slog.New(slog.NewTextHandler(log, nil)),
	}}
}

// bodyAt is empty now and then, so that bodies in memory lie between those on disk.
func bodyAt(position int64) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "secret %3d", position), 100*min(int(position%7), 1))
}

// passThrough adds three deliveries for each that the window takes, and returns the most bytes that were in memory.
func passThrough(t *testing.T, b *buffer) (peak int) {
	t.Helper()
	const count = 300
	w := &narrowWindow{}
	for position := int64(1); len(w.taken) < count; position++ {
		if position <= count {
			b.add(transports.Delivery{Position: position, Message: transports.Message{Body: bodyAt(position)}})
		}
		if position%3 == 0 {
			w.room++
		}
		if err := b.offer(w); err != nil {
			t.Fatal(err)
		}
		held := 0
		for _, d := range b.deliveries {
			held += len(d.Body)
		}
		peak = max(peak, held)
	}
	for i, d := range w.taken {
		if d.Position != int64(i+1) || !bytes.Equal(d.Body, bodyAt(d.Position)) {
			t.Fatalf("delivery %d has position %d and body %.20q", i+1, d.Position, d.Body)
		}
	}
	if used := b.budget.used.Load(); used != 0 || b.spool.last != nil {
		t.Errorf("the empty buffer counts %d bytes, and has file %v", used, b.spool.last)
	}
	return peak
}

func TestBufferKeepsItsExcessOnDiskAndInOrder(t *testing.T) {
	var log strings.Builder
	if peak := passThrough(t, testBuffer(&log)); peak > 5000 {
		t.Errorf("it held %d bytes, want its limit and one body at most", peak)
	}
	if strings.Count(log.String(), "prefetch_that_fits=4") != 1 {
		t.Errorf("want one warning with the prefetch to use, got:\n%s", &log)
	}
}

func TestBufferWithNoDiskLosesNothingAndWarns(t *testing.T) {
	for _, variable := range []string{"TMPDIR", "TMP"} {
		t.Setenv(variable, filepath.Join(t.TempDir(), "missing"))
	}
	var log strings.Builder
	passThrough(t, testBuffer(&log))
	if got := log.String(); strings.Count(got, "cannot be kept on disk") != 1 || !strings.Contains(got, "prefetch_that_fits=4") {
		t.Errorf("want one warning with the prefetch to use, got:\n%s", got)
	}
}

func TestSpoolHidesBodiesAndFreesWhatWasRead(t *testing.T) {
	var s spool
	body := bytes.Repeat([]byte("secret.."), spoolFileBytes/8)
	for range 2 {
		if err := s.push(body); err != nil {
			t.Fatal(err)
		}
	}
	first, second := s.bodies[0].file, s.bodies[1].file
	if stored, err := io.ReadAll(first); err != nil || len(stored) < len(body) || bytes.Contains(stored, []byte("secret..")) {
		t.Errorf("the file has %d bytes (%v), want the body and not as plain text", len(stored), err)
	}
	if got, err := s.pop(); err != nil || !bytes.Equal(got, body) {
		t.Errorf("read %d bytes back: %v", len(got), err)
	}
	if _, err := first.Stat(); err == nil {
		t.Error("a file that has been read is still open")
	}
	s.close()
	if _, err := second.Stat(); err == nil {
		t.Error("a file outlives its spool")
	}
	if _, err := os.Stat(second.Name()); err == nil {
		t.Error("a file is left behind")
	}
}

// unpacking stands for a marshaler that decrypts or decompresses.
type unpacking struct{ wire.Marshaler }

func (unpacking) Unmarshal(d amqp.Delivery) (*message.Message, error) {
	return message.NewMessage(d.MessageId, bytes.Clone(d.Body[:10])), nil
}

func TestBufferKeepsOriginalsOutOfMemoryToo(t *testing.T) {
	const count = 100
	decode := func(tag int) transports.Delivery {
		return wire.Format{Marshaler: unpacking{}}.Decode("t", &amqp.Delivery{
			DeliveryTag: uint64(tag), MessageId: "id", Headers: amqp.Table{"n": int32(tag)}, Body: bytes.Repeat([]byte{byte(tag)}, 1000),
		})
	}
	b, held := testBuffer(io.Discard), 0
	for i := range count {
		b.add(decode(i + 1))
		if o := b.deliveries[i].Original; o != nil {
			held += o.Size()
		}
	}
	if held > 5000 {
		t.Errorf("it held %d bytes of originals, want its limit and one at most", held)
	}
	w := &narrowWindow{room: count}
	if err := b.offer(w); err != nil || len(w.taken) != count || b.budget.used.Load() != 0 {
		t.Fatalf("%d were taken, and %d bytes are still counted: %v", len(w.taken), b.budget.used.Load(), err)
	}
	for i, got := range w.taken {
		if want := decode(i + 1); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

func TestBufferLosesNothingWhenTheDiskFillsAndFreesUp(t *testing.T) {
	const count = 60
	var log strings.Builder
	b := testBuffer(&log)
	add := func(from, to int64) {
		for position := from; position <= to; position++ {
			b.add(transports.Delivery{Position: position, Message: transports.Message{Body: bodyAt(position)}})
		}
	}
	add(1, 20)
	readOnly, err := os.Open("buffer_test.go")
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	file := b.spool.last
	writable := file.File
	file.File = readOnly
	add(21, 40)
	file.File = writable
	add(41, count)
	w := &narrowWindow{room: count}
	if err := b.offer(w); err != nil || len(w.taken) != count || b.spool.last != nil || strings.Count(log.String(), "cannot be kept on disk") != 1 {
		t.Fatalf("%d were taken (%v), and the log is:\n%s", len(w.taken), err, &log)
	}
	for i, d := range w.taken {
		if !bytes.Equal(d.Body, bodyAt(int64(i+1))) {
			t.Fatalf("delivery %d has body %.20q", i+1, d.Body)
		}
	}
}

func TestLargeSpoolKeepsFewFilesOpen(t *testing.T) {
	s := spool{fileBytes: 100}
	defer s.close()
	files := map[*spoolFile]bool{}
	for range 300 {
		if err := s.push(make([]byte, 100)); err != nil {
			t.Fatal(err)
		}
		files[s.last] = true
	}
	if len(files) > 25 {
		t.Errorf("300 files' worth takes %d", len(files))
	}
}
