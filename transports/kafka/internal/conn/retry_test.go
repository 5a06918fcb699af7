package conn

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
)

// refuseFor retries a request that a leader refuses for so long.
func refuseFor(ctx context.Context, lasting time.Duration, refusal error) (tries int, took time.Duration, err error) {
	began := time.Now()
	tries, err = RetryLeader(ctx, func() (int, error) {
		if tries++; time.Since(began) < lasting {
			return tries, fmt.Errorf("list offsets: %w", refusal)
		}
		return tries, nil
	})
	return tries, time.Since(began), err
}

func TestNewLeaderIsAskedAgainAsSoonAsItHasOpenedTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const opening = 15 * time.Millisecond // between two of Retry's tries
		for _, refusal := range []error{sarama.ErrNotLeaderForPartition, sarama.ErrUnknownTopicOrPartition} {
			if _, took, err := refuseFor(t.Context(), opening, refusal); err != nil || took > opening+openingPace.Max {
				t.Errorf("%v: it took %v, with error %v", refusal, took, err)
			}
		}
	})
}

func TestLeaderThatGoesOnRefusingIsAskedSeldomAndGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tries, took, err := refuseFor(t.Context(), time.Hour, sarama.ErrNotLeaderForPartition)
		if !errors.Is(err, sarama.ErrNotLeaderForPartition) || tries > 80 || took < RetryTimeout || took > RetryTimeout+RetryBackoff.Max {
			t.Errorf("%d tries in %v, with error %v", tries, took, err)
		}
		if tries, _, err := refuseFor(t.Context(), time.Hour, sarama.ErrTopicAuthorizationFailed); err == nil || tries != 1 {
			t.Errorf("a missing right took %d tries, with error %v", tries, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), openingTime/2)
		defer cancel()
		if _, took, err := refuseFor(ctx, time.Hour, sarama.ErrNotLeaderForPartition); !errors.Is(err, context.DeadlineExceeded) || took != openingTime/2 {
			t.Errorf("it ended after %v, with error %v", took, err)
		}
	})
}
