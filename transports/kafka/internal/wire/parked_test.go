package wire

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/golden"
)

func TestGoldenOriginal(t *testing.T) {
	sample, err := hex.DecodeString(golden.Read[struct{ Hex string }](t, "original-v1.json").Hex)
	if err != nil {
		t.Fatal(err)
	}
	live := Decode("orders", &sarama.Record{Key: []byte{}, Headers: []*sarama.RecordHeader{
		{Key: []byte("hop"), Value: []byte("a")}, {Key: []byte("null")}, {Key: []byte("empty"), Value: []byte{}},
		{Key: []byte("hop"), Value: []byte{0xff}}, {Key: []byte("ce_specversion"), Value: []byte("1.0")},
	}}, time.Now())
	if got := MarshalOriginal(&live); !bytes.Equal(got, sample) {
		t.Errorf("it is written as %x", got)
	}
	for _, data := range [][]byte{sample, append(bytes.Clone(sample), "a later field"...)} {
		if got := UnmarshalOriginal(data); !reflect.DeepEqual(got, live.Original) {
			t.Errorf("%q reads as %+v", data, got)
		}
	}
	for size := range sample {
		if got := UnmarshalOriginal(sample[:size]); got != nil {
			t.Errorf("its first %d bytes read as %+v", size, got)
		}
	}
	if got := UnmarshalOriginal(bytes.Replace(sample, []byte("kafka1"), []byte("kafka2"), 1)); got != nil {
		t.Errorf("another version reads as %+v", got)
	}
}

func FuzzStoredOriginal(f *testing.F) {
	f.Add([]byte("\x00\x01\x02a\x00"))
	f.Add([]byte("\x03\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m := transports.Message{Original: UnmarshalOriginal(append([]byte(originalPrefix), data...))}
		if again := UnmarshalOriginal(MarshalOriginal(&m)); !reflect.DeepEqual(again, m.Original) {
			t.Fatalf("%+v came back as %+v", m.Original, again)
		}
	})
}
