// Package store_test runs the store, and parking's SQL, on every driver.
package store_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/store"
	"github.com/lanebus/lanebus/store/pgxstore"
	"github.com/lanebus/lanebus/store/sqlstore"
)

var must = dbtest.Must

func each(t *testing.T, drivers []dbtest.Driver, test func(*testing.T, *dbtest.DB)) {
	t.Parallel()
	for _, driver := range drivers {
		t.Run(string(driver), func(t *testing.T) {
			t.Parallel()
			test(t, dbtest.New(t, driver))
		})
	}
}

func open(t testing.TB, db *dbtest.DB, opts *store.Options) (bus.ParkingStore, error) {
	if db.Driver == dbtest.Pgx {
		return pgxstore.New(t.Context(), db.Pool, opts)
	}
	return sqlstore.New(t.Context(), db.SQL, opts)
}

func openParking(t testing.TB, db *dbtest.DB, opts *store.Options) parking.Store {
	t.Helper()
	s, err := open(t, db, opts)
	must(t, err)
	return parking.Handle(s.ParkingHandle()).Store()
}

// with sets a URL's parameter, or removes it if the value is empty.
func with(t testing.TB, raw, name, value string) string {
	u, err := url.Parse(raw)
	must(t, err)
	query := u.Query()
	if query.Set(name, value); value == "" {
		query.Del(name)
	}
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}
