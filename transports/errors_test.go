package transports_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/lanebus/lanebus/transports"
)

func ExampleResults() {
	err := &transports.PublishError{Results: []transports.Result{
		{Fate: transports.Stored},
		{Fate: transports.Refused, Err: transports.ErrNoSubscribers},
		{Fate: transports.Unknown, Err: io.EOF},
	}}
	fmt.Println(err)
	fmt.Println(errors.Is(err, transports.ErrNoSubscribers), errors.Is(err, io.EOF))
	for _, result := range transports.Results(3, err) {
		fmt.Println(result.Fate)
	}
	// Output:
	// of 3 messages, 1 stored, 1 refused, 1 outcome unknown; at index 1: the topic has no subscription
	// true true
	// stored
	// refused
	// outcome unknown
}

func TestErrorThatDoesNotFitTheBatchConfirmsNothing(t *testing.T) {
	for _, err := range []error{io.EOF, transports.Fail(1, transports.Refused, io.EOF), transports.Fail(3, transports.Stored, nil)} {
		for _, result := range transports.Results(2, err) {
			if result.Fate != transports.Unknown || result.Err == nil {
				t.Errorf("%v gives %+v, want an unknown outcome", err, result)
			}
		}
	}
}
