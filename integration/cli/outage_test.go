package cli_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestAnUnreachableServerGivesOneClearLine(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		address func(testing.TB) string
		command []string
	}{
		"rabbitmq": {testenv.RabbitMQ, []string{"lag", "orders", "billing", "--url"}},
		"kafka":    {testenv.Kafka, []string{"lag", "orders", "billing", "--url"}},
		"postgres": {testenv.Postgres, []string{"outbox", "status", "--database"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link := proxy.New(t, c.address(t))
			check := func(cause string) {
				stderr := shell{t: t}.fails(cause, append(c.command, link.URL)...)
				equal(t, strings.Count(stderr, "\n"), 1)
				if u, err := url.Parse(link.URL); err == nil {
					if password, ok := u.User.Password(); ok && strings.Contains(stderr, ":"+password) {
						t.Errorf("the password is in %q", stderr)
					}
				}
			}
			link.BlackHole()
			check("no answer within 8s")
			link.Close()
			check("refused")
		})
	}
}

func TestConfigCheckConnectsToNothing(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		link := proxy.New(t, s.URL)
		s.ok("config", "check", "--url", link.URL)
		equal(t, link.Sent(), 0)
	})
}
