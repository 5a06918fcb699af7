package bus

import (
	"log/slog"
	"maps"
	"mime"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanebus/lanebus/transports"
)

const (
	// Forwarded events can bring any number of names and values, so both sets are bounded.
	maxWarnedExtensions = 64
	maxKnownValues      = 256
)

// attributeRule is what CloudEvents 1.0 demands of an attribute's value, besides
// that it is a String and is not empty.
type attributeRule struct {
	want  string
	holds func(string) bool // nil if there is no more to it
	known bool              // its values repeat, and are slow to parse
}

var (
	attributeRules = map[string]attributeRule{
		"id": {}, "type": {}, "subject": {}, "partitionkey": {},
		"specversion":     {want: "a version of CloudEvents", holds: func(v string) bool { return v == "1.0" || v == "0.3" }},
		"time":            {want: "an RFC 3339 timestamp", holds: isTimestamp},
		"source":          {want: "a URI reference", known: true, holds: func(v string) bool { return parseURI(v) != nil }},
		"datacontenttype": {want: "a media type", known: true, holds: isMediaType},
		"dataschema": {want: "an absolute URI", known: true, holds: func(v string) bool {
			u := parseURI(v)
			return u != nil && u.IsAbs()
		}},
	}

	// uriSyntax has the limits of RFC 3986 on characters, which net/url is lax about.
	uriSyntax = sync.OnceValue(func() *regexp.Regexp {
		const char = `(?:[\w\-.~!$&'()*+,;=:@/?]|%[[:xdigit:]]{2})`
		return regexp.MustCompile(`^(?:[^/?#]*//[^/?#]*\[[\w.:%\-]+\])?` + char + `*(?:#` + char + `*)?$`)
	})
)

func parseURI(text string) *url.URL {
	if u, err := url.Parse(text); err == nil && uriSyntax().MatchString(text) {
		return u
	}
	return nil
}

func isMediaType(text string) bool {
	name, _, err := mime.ParseMediaType(text)
	return err == nil && strings.Contains(name, "/")
}

// isTimestamp allows what RFC 3339 does and Go's parser does not: lower case, and a leap second.
func isTimestamp(text string) bool {
	_, err := time.Parse(time.RFC3339, text)
	if err != nil {
		_, err = time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), ":59:60", ":59:59", 1))
	}
	return err == nil
}

func isAttributeName(name string) bool {
	return name != "" && name != "data" && !strings.ContainsFunc(name, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
}

// conformity warns, once for each attribute, of events that CloudEvents forbids.
// They are still sent, since their consumers may accept them.
type conformity struct {
	warned     sync.Map // of attribute names
	extensions atomic.Int32

	mu    sync.Mutex // orders the writers of known
	known atomic.Pointer[map[[2]string]bool]
}

func (c *conformity) check(log *slog.Logger, msgs []transports.Message) {
	for i := range msgs {
		if m := &msgs[i]; len(m.Headers) > 0 {
			if prefix := eventPrefix(m.Headers); prefix != "" {
				c.checkEvent(log, m, prefix)
			}
		}
	}
}

func eventPrefix(headers map[string]string) string {
	for _, name := range [...]string{transports.HeaderEventSpec, transports.EventPrefixAMQP + "specversion", oldPrefixAMQP + "specversion"} {
		if _, ok := headers[name]; ok {
			return strings.TrimSuffix(name, "specversion")
		}
	}
	return ""
}

func (c *conformity) checkEvent(log *slog.Logger, m *transports.Message, prefix string) {
	required, found := [...]string{"id", "type", "source"}, 0
	for header, value := range m.Headers {
		name, ok := strings.CutPrefix(header, prefix)
		if header == transports.HeaderContentType {
			name = "datacontenttype"
		} else if !ok {
			continue
		}
		if name == required[0] || name == required[1] || name == required[2] {
			found++
		}
		if want := c.violation(name, value); want != "" {
			c.warn(log, m, name, want)
		}
	}
	for i := 0; found < len(required) && i < len(required); i++ {
		if m.Headers[prefix+required[i]] == "" {
			c.warn(log, m, required[i], "a value")
		}
	}
}

// violation returns what the attribute lacks, or "".
func (c *conformity) violation(name, value string) string {
	rule, defined := attributeRules[name]
	switch {
	case !defined && !isAttributeName(name):
		return `a name of lower-case ASCII letters and digits, other than "data"`
	case defined && value == "":
		return "a value"
	case !isEventString(value):
		return "UTF-8 with no control character"
	case rule.holds == nil, rule.known && c.knows(name, value):
		return ""
	case !rule.holds(value):
		return rule.want
	case rule.known:
		c.learn(name, value)
	}
	return ""
}

// knows reports that the value needs no parsing: it is sound, or its warning is given.
func (c *conformity) knows(name, value string) bool {
	if known := c.known.Load(); known != nil && (*known)[[2]string{name, value}] {
		return true
	}
	_, warned := c.warned.Load(name)
	return warned
}

func (c *conformity) learn(name, value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var before map[[2]string]bool
	if known := c.known.Load(); known != nil {
		before = *known
	}
	if len(before) < maxKnownValues && len(value) <= maxAttributeBytes {
		known := map[[2]string]bool{{strings.Clone(name), strings.Clone(value)}: true}
		maps.Copy(known, before)
		c.known.Store(&known)
	}
}

func (c *conformity) warn(log *slog.Logger, m *transports.Message, name, want string) {
	_, defined := attributeRules[name]
	if _, warned := c.warned.Load(name); warned || !defined && c.extensions.Load() >= maxWarnedExtensions {
		return
	}
	if _, warned := c.warned.LoadOrStore(strings.Clone(name), true); warned {
		return
	}
	if !defined {
		c.extensions.Add(1)
	}
	log.Warn("bus: an event breaks the CloudEvents specification, so other consumers may refuse it; it is sent as it is, and this is logged once for each attribute",
		"attribute", name, "want", want, "topic", m.Topic, "id", m.ID)
}
