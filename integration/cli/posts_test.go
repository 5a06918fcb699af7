package cli_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestThePostsExampleOnBothBrokers(t *testing.T) {
	eachSite(t, func(_ *testing.T, s site) { checkPosts(s.shell, "-topic", s.topic) })
}

func TestThePostsExampleInMemory(t *testing.T) {
	t.Parallel()
	checkPosts(shell{t: t})
}

func checkPosts(s shell, args ...string) {
	t := s.t
	stdout, _ := s.expect(0, s.command("./examples/posts", args...))
	type summary struct{ handled, expired, dead, peak int }
	read := func(name string) (got summary) {
		_, rest, _ := strings.Cut(stdout, "\n"+name+": ")
		_, err := fmt.Sscanf(rest, "handled %d, expired %d, dead-lettered %d, peak lag %d", &got.handled, &got.expired, &got.dead, &got.peak)
		must(t, err)
		return got
	}
	notifications, search, analytics := read("notifications"), read("search"), read("analytics")
	equal(t, notifications, summary{200, 0, 0, notifications.peak})
	equal(t, search, summary{200, 0, 1, search.peak})
	equal(t, analytics, summary{200 - analytics.expired, analytics.expired, 0, analytics.peak})
	if analytics.expired == 0 || analytics.peak == 0 || !strings.Contains(stdout, `Search gave up on {"id":42,`) {
		t.Errorf("printed:\n%s", stdout)
	}
}
