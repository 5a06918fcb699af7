package feed

import (
	"encoding/json"
	"errors"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/transports"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDerivedIDsNeverChange(t *testing.T) {
	data, err := os.ReadFile("testdata/ids_v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var samples []struct {
		Feed, EventID, Key string
		Position           int64
		Topics, IDs        []string
	}
	if err := json.Unmarshal(data, &samples); err != nil || len(samples) != 4 {
		t.Fatalf("%d samples, %v", len(samples), err)
	}
	for _, s := range samples {
		c := &collector{feed: s.Feed, eventID: s.EventID, key: s.Key, position: s.Position}
		for i, topic := range s.Topics {
			if err := c.Publish(t.Context(), transports.Message{Topic: topic, ID: "random"}); err != nil {
				t.Fatal(err)
			}
			if got := c.msgs[i].ID; got != s.IDs[i] {
				t.Errorf("message %d of %+v has ID %s", i, s, got)
			}
		}
	}
}

func TestOldEventIsDatedInItsEnvelopeOnly(t *testing.T) {
	occurred := time.Date(2019, 3, 1, 12, 0, 0, 0, time.UTC)
	c := &collector{feed: "f", position: 1, time: occurred}
	topic := bus.Topic[[]byte]{Name: "t", Type: func([]byte) string { return "test.Event" }}
	body := []byte("first")
	if err := topic.Publish(t.Context(), c, body); err != nil {
		t.Fatal(err)
	}
	clear(body)
	msgs, _ := c.close()
	m, err := bus.Unpack(msgs[0])
	if err != nil || !m.Time.Equal(occurred) || !msgs[0].Time.After(occurred) || string(m.Data) != "first" {
		t.Errorf("the event is %+v, sent at %v; %v", m, msgs[0].Time, err)
	}
	if err := topic.Publish(t.Context(), c, body); !errors.Is(err, errTooLate) {
		t.Errorf("publishing after the translation returned: %v", err)
	}
}
