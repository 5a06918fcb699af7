package testenv

import (
	"errors"
	"net/http"
	"net/url"
	"sync"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

var vhosts sync.Map // testing.TB -> URL

// RabbitMQ returns the broker's URL, the same each time that one test asks.
// Where the management API is known, it names a virtual host of the test's own,
// which is deleted when the test ends.
func RabbitMQ(t testing.TB) string {
	t.Helper()
	server := serverURL(t, "RABBITMQ_URL")
	if known, ok := vhosts.Load(t); ok {
		return known.(string)
	}
	name := uniqueName(t, '-')
	manage := func(method string) error {
		ctx, cancel := housekeeping()
		defer cancel()
		return servers.Manage(ctx, server, method, "/api/vhosts/"+name, "")
	}
	// The API gives whoever creates a virtual host all rights on it.
	if err := manage(http.MethodPut); errors.Is(err, servers.ErrNotLaunched) {
		return server
	} else if err != nil {
		t.Fatalf("create a virtual host: %v", err)
	}
	t.Cleanup(func() {
		vhosts.Delete(t)
		if err := manage(http.MethodDelete); err != nil {
			t.Logf("delete virtual host %s: %v", name, err)
		}
	})
	address, err := url.Parse(server)
	if err != nil {
		t.Fatal("RABBITMQ_URL is not a URL")
	}
	address.Path, address.RawPath = "/"+name, ""
	vhosts.Store(t, address.String())
	return address.String()
}
