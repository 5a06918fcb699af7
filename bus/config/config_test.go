package config_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/config"
	"github.com/lanebus/lanebus/transports"
)

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func parse(t *testing.T, file string, environ ...string) *config.Config {
	t.Helper()
	c, err := config.Parse("bus.yaml", []byte(file), environ)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func optionsOf(c *config.Config, topic, name string) (opts bus.SubscribeOptions) {
	c.Configure(topic, name, &opts)
	return opts
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// billing is a file that sets keys of one subscription, from line 5 on.
func billing(keys ...string) string {
	return "topics:\n orders:\n  subscriptions:\n   billing:\n    " + strings.Join(keys, "\n    ") + "\n"
}

func TestTheGoldenFilesReadWholeHoweverTheyAreSaved(t *testing.T) {
	yaml, jsonText := sample(t, "lanebus.yaml"), sample(t, "lanebus.json")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(yaml)
	var minified bytes.Buffer
	_ = json.Compact(&minified, []byte(jsonText))
	for name, file := range map[string]string{
		"YAML": yaml, "JSON": jsonText, "UTF-16": utf16, "minified": minified.String(),
		"BOM and CRLF":     "\uFEFF" + strings.ReplaceAll(yaml, "\n", "\r\n"),
		"document markers": "%YAML 1.2\n---\n" + yaml + "...\n",
		"no-break spaces":  strings.ReplaceAll(yaml, " ", "\u00a0"),
		"floats":           strings.ReplaceAll(jsonText, "4096", "4096.0"),
		"tabs in JSON":     strings.ReplaceAll(jsonText, "  ", "\t"),
		"escaped slashes":  strings.ReplaceAll(jsonText, "/", `\/`),
		"other spellings": strings.NewReplacer("listener_count", "ListenerCount", "group_id", "group.id", "topics", "TOPICS",
			"start: earliest", "auto-offset-reset: EARLIEST", "true", "Yes", "45s", "'45 s'").Replace(yaml),
	} {
		t.Run(name, func(t *testing.T) {
			c := parse(t, file)
			equal(t, []string{c.URL, c.DatabaseURL, c.Source, c.DrainTimeout.String()},
				[]string{"kafka://billing:s3cret@kafka-1:9092,kafka-2:9092", "postgres://billing:s3cret@db:5432/billing", "/billing", "45s"})
			equal(t, c.Topics, []config.Topic{
				{Name: "orders.order-paid", Subscriptions: []string{"billing", "audit"}, Config: transports.TopicConfig{
					Partitions: 12, Retention: 168 * time.Hour, RetentionBytes: 1 << 30, Compact: true, Partitioner: bus.FNV1a, AllowNoSubscribers: true,
				}},
				{Name: "legacy", Subscriptions: []string{"importer"}, Config: transports.TopicConfig{Exchange: "shop", RoutingKey: "order.created"}},
			})
			equal(t, optionsOf(c, "orders.order-paid", "billing"), bus.SubscribeOptions{
				ListenerCount: 32, GroupID: "billing-v2", Start: bus.Earliest, Unordered: true,
				Retry:   bus.Retry{MaxAttempts: 10, Delay: 250 * time.Millisecond, MaxDelay: time.Minute},
				Timeout: 30 * time.Second, TTL: time.Hour, Tombstones: true, Window: 4096, MaxBytes: 16 << 20,
			})
			equal(t, optionsOf(c, "legacy", "importer"), bus.SubscribeOptions{Queue: "shop-orders"})
		})
	}
}

func TestValuesStayAsTyped(t *testing.T) {
	for _, group := range []string{"007", "no", "1e3", "1.10", "0x1F", "2026-01-31"} {
		equal(t, optionsOf(parse(t, billing("group_id: "+group)), "orders", "billing").GroupID, group)
	}
}

func TestAnchorsShareSettings(t *testing.T) {
	c := parse(t, "x-slow: &slow\n  timeout: 1m\n  listener_count: 2\n"+billing("<<: *slow", "listener_count: 4", "max_attempts: forever"))
	equal(t, optionsOf(c, "orders", "billing"), bus.SubscribeOptions{Timeout: time.Minute, ListenerCount: 4, Retry: bus.Retry{MaxAttempts: bus.Forever}})
}

func TestTheFileCanReferToVariables(t *testing.T) {
	c := parse(t, "url: amqp://app:${PASSWORD}@${HOST:-localhost}/\n", "PASSWORD=pa$$word\n", "BUS_SOURCE=${PASSWORD}")
	equal(t, []string{c.URL, c.Source}, []string{"amqp://app:pa$$word@localhost/", "${PASSWORD}"})
}

var badFiles = []struct{ file, variable, want string }{
	{billing("listner_count: 3"), "", `bus.yaml:5:5: unknown key "listner_count"; did you mean listener_count?`},
	{billing("prefetch_count: 8"), "", "prefetch goes in the URL"},
	{billing("delay: 3s"), "", "did you mean retry.delay?"},
	{"ulr: memory://", "", "did you mean url?"},
	{"colour: red", "", "the keys here are url, database_url"},
	{billing("timeout: 30"), "", `timeout is "30", want a duration with its unit`},
	{billing("listener_count: 0"), "", "want a whole number from 1 to 65536"},
	{billing("max_bytes: 1,5MB"), "", "want a size"},
	{billing("start: 2026-01-31"), "", "want a time with its zone"},
	{billing("group_id: a", "GroupID: b"), "", "bus.yaml:6:5: group_id is given twice, also at bus.yaml:5:5"},
	{billing("retry: {delay: 1m, max_delay: 1s}"), "", "want at least retry.delay"},
	{billing("retry: 3"), "", "retry holds a single value"},
	{billing("ttl: [1s]"), "", "ttl wants a single value"},
	{billing("group_id: audit.orders") + "   audit:\n", "", "audit has the same group_id as billing"},
	{"topics:\n - orders", "", "bus.yaml:1:1: topics holds a list"},
	{"topics:\n my orders:", "", `bus.yaml:2:2: topic name "my orders" may hold only`},
	{"topics: {a: {routing_key: k}}", "", "routing_key needs an exchange"},
	{"subscriptions: {}", "", "subscriptions go under their topic"},
	{"url: localhost:9092", "", "url: the URL does not start with a scheme"},
	{"url: ${NOWHERE}", "", `variable "NOWHERE" is not set`},
	{"url: !ENV BROKER", "", "custom tags are not read"},
	{"url: *broker", "", "the alias has no anchor"},
	{"source: a\n---\nsource: b", "", "a second document"},
	{"source: a\r\n\r\nurl: 'memory://", "", "bus.yaml:3:6: not valid YAML or JSON"},
	{"// ours\n{\n \"source\": \"a\"\n}", "", "a comment starts with #"},
	{billing("window: 1.000"), "", "want a whole number"},
	{"source: caf\xe9", "", "save it as UTF-8"},
	{"", "BUS_DRAIN_TIMEOUT=soon", `BUS_DRAIN_TIMEOUT: drain_timeout is "soon"`},
	{"", "BUS_URI=memory://", "did you mean BUS_URL?"},
	{"", "BUS_ORDERS__BILLING__TIMEOUTS=1s", "did you mean timeout?"},
	{"", "BUS_BILLING__TTL=1s", "two underscores"},
	{"", "BUS_ORDERS_BILLING_LISTENER_COUNT=1", "two underscores"},
}

func TestAFaultNamesItsPlaceAndItsCause(t *testing.T) {
	for _, c := range badFiles {
		if _, err := config.Parse("bus.yaml", []byte(c.file), []string{c.variable}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q %s:\ngot  %v\nwant %s", c.file, c.variable, err, c.want)
		}
	}
}

func TestAllFaultsAreReportedAtOnce(t *testing.T) {
	_, err := config.Parse("bus.yaml", []byte(billing("ttl: 1", "widow: 5")+"url: x\n"), []string{"BUS_DRAIN_TIMEOUT=0", "BUS_PORT=tcp://10.0.0.1:80"})
	var places []string
	for line := range strings.Lines(fmt.Sprint(err)) {
		places = append(places, strings.Split(line, ": ")[1])
	}
	equal(t, places, []string{"bus.yaml:5:5", "bus.yaml:6:5", "bus.yaml:7:1", "BUS_DRAIN_TIMEOUT"})
}

func TestNoPasswordIsEverShown(t *testing.T) {
	const url = "amqp://app:s3cret@host/"
	for _, file := range []string{
		"url: " + url, "ulr: " + url, "url:" + url, "url=" + url + ": x", "url: '" + url, "url: " + url + "\n  bad: [",
		"drain_timeout: " + url, "source: " + url, "topics:\n " + url + ": {}", "password: s3cret", "url: *s3cret",
		"url: amqp://app:s3cret/x@host", "url: amqp://app:s3cret", "url: kafka://host?sasl_password=s3cret", "drain_timeout: ${PASSWORD}",
		"database_url: host=db password=s3cret", "database_url: postgres://app:s3cret#1@db", "database_url: postgres://db?password=s3cret",
		"database_url: app:s3cret@tcp(db)/x", "database_url: sqlserver://db;password=s3cret",
	} {
		c, err := config.Parse("bus.yaml", []byte(file), []string{"PASSWORD=s3cret"})
		var shown bytes.Buffer
		if err == nil {
			fmt.Fprintf(&shown, "%v %+v %#v %v", c, c, c, c.Settings())
			slog.New(slog.NewJSONHandler(&shown, nil)).Info("", "config", c)
			slog.New(slog.NewTextHandler(&shown, nil)).Info("", "config", c)
		}
		if text := fmt.Sprint(shown.String(), err); strings.Contains(text, "s3cret") {
			t.Errorf("%q shows %s", file, text)
		}
	}
}

func TestLoadRefusesWhatIsNotAFile(t *testing.T) {
	for _, path := range []string{"testdata/missing.yaml", "testdata", "amqp://app:s3cret@host"} {
		if _, err := config.Load(path); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f, "lanebus.yaml"), "BUS_LEGACY__IMPORTER__TTL=1s")
	f.Add(sample(f, "lanebus.json"), "BUS_URL=memory://")
	f.Add("x-a: &a {ttl: 1s}\n"+billing("<<: [*a]", "queue: |", "  q"), "")
	for _, c := range badFiles {
		f.Add(c.file, c.variable)
	}
	f.Fuzz(func(t *testing.T, file, variable string) {
		c, err := config.Parse("bus.yaml", []byte(file), []string{variable})
		if err != nil {
			return
		}
		for _, topic := range c.Topics {
			if err := topic.Config.Check(); err != nil {
				t.Fatalf("accepted a topic that the bus refuses: %v", err)
			}
		}
	})
}
