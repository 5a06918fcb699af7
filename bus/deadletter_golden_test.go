package bus_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

// declined is the message of testdata/deadletter-v1.json, before it failed.
var declined = handler.Meta{
	ID: "id-1", Topic: "steps", Subscription: "sub", Key: "a",
	Headers: map[string]string{"tenant": "acme"}, Time: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC),
}

const declinedAfter = time.Minute + time.Second/2

var stepsSub = transports.Subscription{Topic: "steps", Name: "sub"}

func (s *scene) goldenLetter() transports.Message {
	text, err := os.ReadFile("testdata/deadletter-v1.json")
	s.must(err)
	var sample struct {
		transports.Message
		Body string
	}
	s.must(json.Unmarshal(text, &sample))
	sample.Topic, sample.Message.Body = "sub.steps.dlq", []byte(sample.Body)
	return sample.Message
}

func wantSame[T any](s *scene, got, want T) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestDeadLetterIsWrittenAsTheGoldenSample(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		s.handle(bus.SubscribeOptions{Retry: bus.Retry{MaxAttempts: 2}}, func(context.Context, handler.Message[string]) error {
			return handler.RetryAfter(declinedAfter, errors.New("the card was declined"))
		})
		s.must(steps.PublishMessages(s.Context(), s.bus, handler.Message[string]{Meta: declined, Data: "a1"}))
		s.pass(time.Hour)
		var letters []transports.Message
		s.must(s.transport.WalkDeadLetters(s.Context(), stepsSub, func(m transports.Message) (transports.DeadLetterAction, error) {
			letters = append(letters, m)
			return transports.Keep, nil
		}))
		wantSame(s, letters, []transports.Message{s.goldenLetter()})
	})
}

func TestGoldenDeadLetterIsListedAndRedrivenWhole(t *testing.T) {
	play(t, bus.Options{}, func(s *scene) {
		handled := make(chan handler.Message[string], 1)
		s.handle(bus.SubscribeOptions{}, func(_ context.Context, m handler.Message[string]) error {
			handled <- m
			return nil
		})
		s.must(s.transport.DeadLetter(s.Context(), stepsSub, s.goldenLetter()))

		sub := admin.Subscription{Topic: "steps", Name: "sub"}
		var listed []admin.DeadLetter
		for letter, err := range admin.DeadLetters(s.Context(), s.bus, sub, nil) {
			s.must(err)
			listed = append(listed, letter)
		}
		wantSame(s, listed, []admin.DeadLetter{{
			Message: handler.Message[[]byte]{Meta: declined, Data: []byte(`"a1"`)},
			Error:   "the card was declined", Attempts: 2, DeadAt: declined.Time.Add(declinedAfter),
		}})

		_, err := admin.Redrive(s.Context(), s.bus, sub, nil)
		s.must(err)
		want := handler.Message[string]{Meta: declined, Data: "a1"}
		want.Attempt = 1
		wantSame(s, <-handled, want)
	})
}
