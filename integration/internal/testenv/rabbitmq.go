package testenv

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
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
	management := managementURL(server)
	if management == "" {
		return server
	}
	address, err := url.Parse(server)
	if err != nil {
		t.Fatal("RABBITMQ_URL is not a URL")
	}
	name := uniqueName(t, '-')
	// The API gives whoever creates a virtual host all rights on it.
	if err := manage(http.MethodPut, management+"/api/vhosts/"+name, address.User); err != nil {
		t.Fatalf("create a virtual host: %v", err)
	}
	t.Cleanup(func() {
		vhosts.Delete(t)
		if err := manage(http.MethodDelete, management+"/api/vhosts/"+name, address.User); err != nil {
			t.Logf("delete virtual host %s: %v", name, err)
		}
	})
	address.Path, address.RawPath = "/"+name, ""
	vhosts.Store(t, address.String())
	return address.String()
}

func managementURL(string) string {
	return strings.TrimSuffix(os.Getenv("RABBITMQ_MANAGEMENT_URL"), "/")
}

func manage(method, endpoint string, user *url.Userinfo) error {
	ctx, cancel := housekeeping()
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, endpoint, nil)
	if err != nil {
		return err
	}
	password, _ := user.Password()
	request.SetBasicAuth(user.Username(), password)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true // an idle connection would count as the test's leak
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return fmt.Errorf("%s: %s", response.Status, reason)
	}
	return nil
}
