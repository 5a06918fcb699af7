package health

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/admin"
)

type subscriptionView struct {
	Topic        string `json:"topic"`
	Subscription string `json:"subscription"`
	InFlight     int    `json:"in_flight"`

	// Oldest is the key whose first message this process has held longest.
	Oldest *keyView  `json:"oldest"`
	Stuck  []keyView `json:"stuck"`

	Parked *parkedView `json:"parked,omitempty"`
}

type keyView struct {
	Key        string          `json:"key"`
	Reason     bus.StuckReason `json:"reason,omitempty"`
	AgeSeconds float64         `json:"age_seconds"`
	Partition  int             `json:"partition"`
	Waiting    int             `json:"waiting"`
	ID         string          `json:"id"`
	Attempts   int             `json:"attempts"`
	Error      string          `json:"error,omitempty"`
}

func viewOf(k bus.HeldKey, reason bus.StuckReason, age time.Duration) keyView {
	return keyView{
		Key: k.Key, Reason: reason, AgeSeconds: age.Round(time.Millisecond).Seconds(),
		Partition: k.Partition, Waiting: k.Waiting, ID: k.ID, Attempts: k.Attempts, Error: k.LastError,
	}
}

func (h *Handler) serveStuck(ctx context.Context, w http.ResponseWriter) {
	ctx, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	views := []subscriptionView{}
	for _, s := range h.bus.Stats() {
		view := subscriptionView{Topic: s.Topic, Subscription: s.Subscription, InFlight: s.InFlight, Stuck: []keyView{}}
		if len(s.HeldKeys) > 0 {
			view.Oldest = new(viewOf(s.HeldKeys[0], "", s.HeldKeys[0].HeldFor))
		}
		for _, k := range s.Stuck {
			view.Stuck = append(view.Stuck, viewOf(k.HeldKey, k.Reason, k.For))
		}
		view.Parked = h.parked(ctx, admin.Subscription{Topic: s.Topic, Name: s.Subscription})
		views = append(views, view)
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_ = json.NewEncoder(w).Encode(views) // only the connection can fail
}
