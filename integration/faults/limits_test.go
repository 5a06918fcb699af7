package faults_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/transports"
)

func TestOddFieldsArriveExactlyOrAreRefusedAndHarmNoOther(t *testing.T) {
	long := strings.Repeat("x", 300)
	cases := []struct {
		transports.Message
		refusal string
	}{
		{transports.Message{Key: long}, ""},
		{transports.Message{Key: "\x00\xff", Headers: map[string]string{"bytes": "\x00\xff"}}, ""},
		{transports.Message{ID: long}, "the ID is 300 bytes, the limit is 255"},
		{transports.Message{ID: "\x00"}, "the ID"},
		{transports.Message{ID: "\xff"}, "the ID"},
		{transports.Message{Headers: map[string]string{long: ""}}, "a header name is 300 bytes, the limit is 240"},
		{transports.Message{Headers: map[string]string{"\x00": ""}}, "a header name"},
		{transports.Message{Headers: map[string]string{"\xff": ""}}, "a header name"},
		{transports.Message{Body: []byte(strings.Repeat(" ", transports.MaxBodyBytes))}, "the limit is 1000000"},
	}
	onEachBroker(t, 1, func(s *stage) {
		s.join(s.broker.URL, func(_ context.Context, m handler.Message[message]) error {
			if want := cases[m.Data.Seq]; m.Data.ID == "odd" && (m.Key != want.Key || !maps.Equal(m.Headers, want.Headers)) {
				s.Errorf("case %d came with key %q and headers %q", m.Data.Seq, m.Key, m.Headers)
			}
			return nil
		}, nil)
		for i, c := range cases {
			s.send(fmt.Sprint("bystander-", i%2))
			odd := message{ID: "odd", Seq: i}
			c.Topic, c.Body = s.topic.Name, fmt.Appendf(nil, `{"id":"odd","seq":%d}%s`, i, c.Body)
			switch err := s.publisher.Publish(s.ctx, c.Message); {
			case err == nil && c.refusal == "":
				s.check.Sent(odd)
			case errors.Is(err, bus.ErrInvalid) && c.refusal != "" && strings.Contains(err.Error(), c.refusal):
				s.check.RolledBack(odd)
			default:
				s.Errorf("case %d gave %v, want %q", i, err, c.refusal)
			}
		}
		s.send("last")
		s.verify(checker.Rules{Clean: true})
	})
}
