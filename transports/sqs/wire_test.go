package sqs

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lanebus/lanebus/transports"
)

func received(e *envelope) *types.Message {
	return &types.Message{Body: &e.body, MessageAttributes: attributesOf(e, func(dataType, value *string) types.MessageAttributeValue {
		return types.MessageAttributeValue{DataType: dataType, StringValue: value}
	})}
}

func wantDecoded(t *testing.T, e *envelope, want transports.Message) {
	t.Helper()
	got := decode("t", received(e))
	if got.Err != nil || got.ID != want.ID || got.Key != want.Key || !bytes.Equal(got.Body, want.Body) ||
		!maps.Equal(got.Headers, want.Headers) || !got.Time.Equal(want.Time) || got.Tombstone != want.Tombstone {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestGoldenSQSMessagesAndNames(t *testing.T) {
	var golden struct {
		Attributes struct{ Meta, Headers string }
		Tags       struct{ Topic, Subscription string }
		Messages   map[string]struct{ Group, Body, Meta, Headers string }
		Names      []struct{ Topic, Subscription, SNS, Queue, Dead string }
	}
	text, err := os.ReadFile("testdata/wire-v1.json")
	if err == nil {
		err = json.Unmarshal(text, &golden)
	}
	if err != nil || len(golden.Names) == 0 {
		t.Fatal(err)
	}
	if a, tags := golden.Attributes, golden.Tags; a.Meta != metaAttribute || a.Headers != headersAttribute || tags.Topic != topicTag || tags.Subscription != subscriptionTag {
		t.Errorf("the attributes are no longer named %+v, or the tags %+v", a, tags)
	}
	for name, m := range map[string]transports.Message{
		"text": {
			ID: "id-1", Key: "order-7", Body: []byte(`{"total":"9 €"}`), Time: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC),
			Headers: map[string]string{"content-type": "application/json", "a b": "é&=+%;", "empty": ""},
		},
		"bytes":     {ID: "id-2", Key: "\x00\xff", Body: []byte{0, 0xff}},
		"empty":     {},
		"tombstone": {ID: "id-3", Key: "k", Tombstone: true},
	} {
		sample := golden.Messages[name]
		want := envelope{group: sample.Group, body: sample.Body, meta: sample.Meta, headers: sample.Headers}
		wantDecoded(t, &want, m)
		got := encode(&m)
		if got.token = ""; *got != want {
			t.Errorf("%s is written as %+v, want %+v", name, *got, want)
		}
	}
	for _, want := range golden.Names {
		sub := transports.Subscription{Topic: want.Topic, Name: want.Subscription}
		if topicName(sub.Topic) != want.SNS || queueName(sub) != want.Queue || deadQueueName(sub) != want.Dead {
			t.Errorf("got %s, %s and %s, want %+v", topicName(sub.Topic), queueName(sub), deadQueueName(sub), want)
		}
	}
}

func FuzzAnyMessageIsLegalAndComesBack(f *testing.F) {
	for _, s := range []string{"", "-", " \r\n", "%zz&=+;", "\ufffd", "\uffff", "\xed\xa0\x80", "🚌\x7f", strings.Repeat("k", 129)} {
		f.Add(s, s, "h"+s, s, []byte(s))
	}
	f.Fuzz(func(t *testing.T, id, key, name, value string, body []byte) {
		m := transports.Message{ID: id, Key: key, Headers: map[string]string{name: value}, Body: body}
		e := encode(&m)
		if e.body == "" || !isText([]byte(e.body+e.meta+e.headers)) || len(*e.groupID()) > maxGroupBytes {
			t.Errorf("AWS would refuse %+v", e)
		}
		wantDecoded(t, e, m)
	})
}

func TestNoTwoSubscriptionsShareAQueue(t *testing.T) {
	words := []string{""}
	for i := 0; len(words[i]) < 5; i++ {
		for _, c := range "._-h" {
			words = append(words, words[i]+string(c))
		}
	}
	seen := map[string]bool{}
	for _, word := range append(words, "_dead", ".dead") {
		for _, sub := range []transports.Subscription{{Name: "s", Topic: "t" + word}, {Name: "s_", Topic: strings.Repeat("t", 60) + word}} {
			for _, name := range []string{queueName(sub), deadQueueName(sub)} {
				if seen[name] || len(name) > 80 {
					t.Fatalf("%+v has the queue %s, which is taken or too long", sub, name)
				}
				seen[name] = true
			}
			if back, ok := subscriptionOf(queueName(sub)); ok == looksCut(queueName(sub)) || ok && back != sub {
				t.Fatalf("%+v is read back as %+v", sub, back)
			}
			if back, ok := subscriptionOf(deadQueueName(sub)); ok {
				t.Fatalf("the dead letters of %+v pass for %+v", sub, back)
			}
		}
	}
}
