package transports_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/transports"
)

func TestParseURL(t *testing.T) {
	for raw, want := range map[string]transports.URL{
		"memory://":                {Scheme: "memory"},
		" KAFKA://a:9092, b\r\n":   {Scheme: "kafka", Hosts: []string{"a:9092", "b"}},
		"kafka://[::1]:9092,[::2]": {Scheme: "kafka", Hosts: []string{"[::1]:9092", "[::2]"}},
		"amqp://me:p@s:s%2F@h/%2F?Prefetch=8": {
			Scheme: "amqp", User: "me", Password: "p@s:s/", Hosts: []string{"h"}, Path: "//", Params: map[string]string{"prefetch": "8"},
		},
	} {
		if got, err := transports.ParseURL(raw); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v (%v), want %v", raw, got, err, want)
		}
	}
	for _, raw := range []string{"host:9092", "://h", "kafka://a,,b", "kafka://a:0", "kafka://a:65536", "kafka://a:", "kafka://::1", "kafka://a b", "kafka://a?%"} {
		if got, err := transports.ParseURL(raw); err == nil {
			t.Errorf("%q was read as %v", raw, got)
		}
	}
}

func ExampleParseURL() {
	u, _ := transports.ParseURL("amqp://app:hunter2@mq1,mq2:5673/shop")
	fmt.Println(u, u.Addresses(5672))
	// Output: amqp://app:xxxxx@mq1,mq2:5673/shop [mq1:5672 mq2:5673]
}

// FuzzPasswordNeverShows types a password into a URL, escaped and not.
func FuzzPasswordNeverShows(f *testing.F) {
	for _, seed := range []string{"", "@", "/", "?", "#", "%", "%zz", ":", ",", "://", "?a=", " ", "\x00", "@h/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		const secret = "hunter2"
		password := secret + middle + secret
		for _, userinfo := range []string{"me:" + password, url.UserPassword("me", password).String()} {
			u, err := transports.ParseURL("amqp://" + userinfo + "@host/v?token=" + secret)
			encoded, _ := json.Marshal(u)
			if shown := fmt.Sprintf("%v %+v %#v %s %v", u, u, u, encoded, err); strings.Contains(shown, secret) {
				t.Errorf("the password shows in %s", shown)
			}
			if userinfo != "me:"+password && u.Password != password {
				t.Errorf("the escaped password came back as %q (%v)", u.Password, err)
			}
		}
	})
}

func FuzzParseURL(f *testing.F) {
	for _, seed := range []string{"memory://", "kafka://a:1,[::1]?x=y", "amqp://u:p@h/%2f", "a://@"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		u, err := transports.ParseURL(raw)
		if err != nil {
			return
		}
		if again, err := transports.ParseURL(u.String()); err != nil || again.String() != u.String() {
			t.Errorf("%q prints as %q, which reads as %q (%v)", raw, u, again, err)
		}
	})
}
