package parking

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/lanebus/lanebus/transports"
)

type original string

func (original) Properties() map[string]string { return nil }
func (o original) Size() int                   { return len(o) }

type keeper struct{ transports.Transport }

func (keeper) MarshalOriginal(m *transports.Message) []byte { return []byte(m.Original.(original)) }

func (keeper) UnmarshalOriginal(_ *transports.Message, b []byte) transports.Original {
	return original(b)
}

var samples = map[string]Message{
	"whole": {Partition: 7, Delivery: transports.Delivery{Position: 1 << 40, Message: transports.Message{
		Topic: "orders", ID: "id-1", Key: "k\x00\xff", Time: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC),
		Headers: map[string]string{"b": "", "a\xfe": "é\x00"}, Body: []byte(`{"n":1}`), Original: original("as it came"),
	}}},
	"tombstone": {Delivery: transports.Delivery{Message: transports.Message{Topic: "orders", Key: "k", Tombstone: true}}},
	"unreadable": {Partition: -1, Delivery: transports.Delivery{Position: -1, Err: errors.New("bad frame"), Message: transports.Message{
		Topic: "orders", Key: "k", Time: time.Date(1969, 1, 1, 0, 0, 0, 1, time.UTC), Body: []byte{},
	}}},
}

func TestGoldenParkedMessages(t *testing.T) {
	var golden map[string]struct{ Payload, Digest, DigestAt string }
	text, err := os.ReadFile("testdata/payload-v1.json")
	if err = errors.Join(err, json.Unmarshal(text, &golden)); err != nil {
		t.Fatal(err)
	}
	for name, m := range samples {
		want := golden[name]
		of, at := DigestOf(&m.Message), DigestAt(&m.Message, m.Partition, m.Position)
		got := [3]string{hex.EncodeToString(Encode(keeper{}, &m.Delivery, m.Partition)), hex.EncodeToString(of[:]), hex.EncodeToString(at[:])}
		if got != [3]string{want.Payload, want.Digest, want.DigestAt} {
			t.Errorf("%s is written as %q", name, got)
		}
		payload, _ := hex.DecodeString(want.Payload)
		for _, payload := range [][]byte{payload, appendField(bytes.Clone(payload), "a later release's field")} {
			if got := Decode(keeper{}, "orders", m.Key, payload); !reflect.DeepEqual(got, m) {
				t.Errorf("%s is read as %+v, want %+v", name, got, m)
			}
		}
	}
}

func TestADamagedPayloadIsKeptWholeUnderItsKey(t *testing.T) {
	m := samples["whole"]
	payload := Encode(keeper{}, &m.Delivery, m.Partition)
	damaged := [][]byte{append([]byte{payloadVersion + 1}, payload[1:]...), append([]byte{payloadVersion}, bytes.Repeat([]byte{0xff}, 12)...)}
	for n := range payload {
		damaged = append(damaged, payload[:n])
	}
	for _, payload := range damaged {
		if got := Decode(keeper{}, "orders", "key", payload); !errors.Is(got.Err, errPayload) || got.Key != "key" || !bytes.Equal(got.Body, payload) {
			t.Errorf("%x is read as %+v", payload, got)
		}
	}
}
