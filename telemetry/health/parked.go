package health

import (
	"context"
	"time"

	"github.com/lanebus/lanebus/bus/admin"
)

const maxParkedKeys = 100

type parkedView struct {
	Keys        int64   `json:"keys"`
	FailingKeys int64   `json:"failing_keys"`
	FatalKeys   int64   `json:"fatal_keys"`
	Messages    int64   `json:"messages"`
	Bytes       int64   `json:"bytes"`
	AgeSeconds  float64 `json:"oldest_age_seconds"`

	// Error says that the store could not be read, so the rest is old or incomplete.
	Error string `json:"error,omitempty"`

	First []parkedKeyView `json:"first_keys"`
}

type parkedKeyView struct {
	Key        string           `json:"key"`
	Reason     admin.ParkReason `json:"reason"`
	AgeSeconds float64          `json:"age_seconds"`
	Messages   int64            `json:"messages"`
	Attempts   int              `json:"attempts"`
	Error      string           `json:"error,omitempty"`
}

// parked returns nil for a subscription with no Parking.
func (h *Handler) parked(ctx context.Context, sub admin.Subscription) *parkedView {
	if h.bus.Parking(sub.Topic, sub.Name) == nil {
		return nil
	}
	sum := admin.ParkedOf(ctx, h.bus, nil, sub)
	age, _ := sum.Age()
	view := &parkedView{
		Keys: sum.Keys, FailingKeys: sum.FailingKeys, FatalKeys: sum.FatalKeys, Messages: sum.Messages, Bytes: sum.Bytes,
		AgeSeconds: age.Round(time.Millisecond).Seconds(), First: []parkedKeyView{},
	}
	if sum.Err != nil {
		view.Error = sum.Err.Error()
	}
	if sum.Err != nil || sum.Keys == 0 {
		return view
	}
	for k, err := range admin.ParkedKeys(ctx, h.bus, nil, sub) {
		if err != nil {
			view.Error = err.Error()
			break
		}
		age := max(time.Since(k.Oldest), 0).Round(time.Millisecond)
		view.First = append(view.First, parkedKeyView{k.Key, k.Reason, age.Seconds(), k.Messages, k.Attempts, k.Error})
		if len(view.First) == maxParkedKeys {
			break
		}
	}
	return view
}
