package middleware_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/bustest"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/middleware"
)

var (
	errEven = errors.New("the number is even")
	odd     = middleware.RuleFor(numbers, func(n int) error {
		if n%2 == 0 {
			return errEven
		}
		return nil
	})
)

func TestValidateDeadLettersAtOnceAndSparesTheRest(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, s *scene) {
		s.subscribe(use(middleware.Validate(odd)), nil)
		s.publish(1, 2, 3)
		dead := bustest.DeadLettered(s.Bus, numbers)
		if len(dead) != 1 || dead[0].Data != 2 || dead[0].Attempt != 1 || dead[0].Error != "invalid: the number is even" {
			t.Errorf("dead-lettered %+v", dead)
		}
		if !slices.Equal(s.handled, []int{1, 3}) {
			t.Errorf("handled %v", s.handled)
		}
	})
}

func TestARuleThatCannotDecideCondemnsNothing(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for ctx, result := range map[context.Context]error{t.Context(): handler.Unavailable(errDown), cancelled: context.Canceled} {
		rule := func(context.Context, raw) error { return result }
		if got, _ := handler.OutcomeOf(middleware.Validate(rule)(nil)(ctx, raw{})); got != handler.OutcomeUnavailable {
			t.Errorf("handling after %v: %v", result, got)
		}
		err := numbers.Publish(ctx, middleware.ValidatePublisher(nil, rule), 1)
		if !errors.Is(err, result) || errors.Is(err, bus.ErrInvalid) {
			t.Errorf("publishing after %v: %v", result, err)
		}
	}
}

func TestValidatePublisherRefusesTheWholeBatch(t *testing.T) {
	b := bustest.New(t, nil)
	err := numbers.Publish(t.Context(), middleware.ValidatePublisher(b, odd), 1, 2, 3)
	failure, ok := errors.AsType[*bus.PublishError](err)
	if !ok || len(failure.Results) != 3 {
		t.Fatalf("got %v", err)
	}
	for i, r := range failure.Results {
		if r.Fate != bus.Refused || errors.Is(r.Err, bus.ErrInvalid) != (i == 1) || errors.Is(r.Err, errEven) != (i == 1) {
			t.Errorf("result %d is %+v", i, r)
		}
	}
	if got := bustest.Published(b, numbers); len(got) != 0 {
		t.Errorf("published %+v", got)
	}
}

func TestRulesSkipTombstonesAndOtherTopics(t *testing.T) {
	b := bustest.New(t, nil)
	checked, other := middleware.ValidatePublisher(b, odd), bus.Topic[int]{Name: "other"}
	must(t, numbers.Publish(t.Context(), checked, 1))
	must(t, numbers.Delete(t.Context(), checked, "0"))
	must(t, other.Publish(t.Context(), checked, 2))
	if n := len(bustest.Published(b, numbers)) + len(bustest.Published(b, other)); n != 3 {
		t.Errorf("published %d messages, want 3", n)
	}
}
