package main

import (
	"testing"
	"testing/synctest"

	"github.com/lanebus/lanebus/examples/internal/demo"
)

// The clock is the bubble's, so the machine's load does not show.
func TestQuietChatsWaitOnlyBehindASmallWindowWithNoParking(t *testing.T) {
	t.Setenv("BUS_URL", "memory://"+demo.RunID())
	t.Setenv("DATABASE_URL", "")
	synctest.Test(t, func(t *testing.T) {
		db, err := demo.OpenDatabase(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer db.Close()
		r, err := compareBusy(t.Context(), db)
		if err != nil {
			t.Fatal(err)
		}
		if r.check() != nil || r.On.Parked == 0 || r.Off.Parked != 0 || 3*max(r.On.QuietMillis, r.Default.QuietMillis) > r.Off.QuietMillis {
			t.Errorf("%+v", r)
		}
	})
}
