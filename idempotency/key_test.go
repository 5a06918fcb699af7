package idempotency

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/handler"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func markOf(opts *Options, meta handler.Meta) Key {
	o := opts.resolve()
	return o.keyOf(kindRecord, &meta)
}

func TestKeyIsTheHeaderInAnyCaseElseTheID(t *testing.T) {
	want := markOf(nil, handler.Meta{ID: "k"})
	for _, meta := range []handler.Meta{
		{ID: "other", Headers: map[string]string{"Idempotency-Key": "k"}},
		{ID: "other", Headers: map[string]string{"idempotency-key": "k"}},
		{Headers: map[string]string{"IDEMPOTENCY-KEY": "k", "idempotency-key": "x", "Idempotency-Key": "y"}},
		{ID: "k", Headers: map[string]string{"Idempotency-Key": "", "Idempotency-Keys": "x"}},
		{ID: "k", Key: "lane", Attempt: 3, CorrelationID: "c"},
	} {
		for range 20 { // maps are read in random order
			if got := markOf(nil, meta); got != want {
				t.Fatalf("%+v has key %q, want %q", meta, got, want)
			}
		}
	}
	if got := markOf(&Options{Key: func(m handler.Meta) string { return m.Key }}, handler.Meta{ID: "other", Key: "k"}); got != want {
		t.Errorf("with Options.Key: %q, want %q", got, want)
	}
	if got := markOf(nil, handler.Meta{Topic: "t", Subscription: "s"}); got != "" {
		t.Errorf("a message with no ID has key %q", got)
	}
}

func TestScopeReplacesTheSubscription(t *testing.T) {
	old := markOf(nil, handler.Meta{ID: "k", Subscription: "old"})
	if markOf(&Options{Scope: "old"}, handler.Meta{ID: "k", Subscription: "renamed"}) != old {
		t.Error("a renamed subscription lost its marks")
	}
	if markOf(&Options{Scope: "replay"}, handler.Meta{ID: "k", Subscription: "old"}) == old {
		t.Error("a replay under a new scope would be skipped")
	}
}

func TestPartsNeverRunIntoEachOther(t *testing.T) {
	texts := []string{"", "a", "aa", "a\x00", "\x01a", ":", "\xff", "\xfe", strings.Repeat("a", 200)}
	seen := map[Key]bool{}
	for n := range len(texts) * len(texts) * len(texts) * len(texts) * len(texts) {
		var p [5]string
		for i := range p {
			p[i], n = texts[n%len(texts)], n/len(texts)
		}
		key := markOf(nil, handler.Meta{Subscription: p[0], Topic: p[1], Type: p[2], Source: p[3], ID: p[4]})
		if key != "" && seen[key] {
			t.Fatalf("%q shares its key with another message", p)
		}
		seen[key] = true
	}
}

func FuzzKeysAreShortPrintableAndDistinct(f *testing.F) {
	f.Add("a", "A")
	f.Add("\x00\xff", strings.Repeat("é", 5000))
	f.Add(strings.Repeat("x", 64), strings.Repeat("x", 65))
	f.Fuzz(func(t *testing.T, a, b string) {
		first, second := markOf(nil, handler.Meta{ID: a}), markOf(nil, handler.Meta{ID: b})
		if (first == second) != (a == b) {
			t.Errorf("%q and %q have keys %q and %q", a, b, first, second)
		}
		if max(len(first), len(second)) > 88 || strings.ContainsFunc(string(first+second), func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("keys %q and %q", first, second)
		}
	})
}

func TestStoredKeysNeverChange(t *testing.T) {
	data, err := os.ReadFile("testdata/keys_v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var samples []struct {
		Meta        handler.Meta
		Mark, Claim Key
	}
	if err := json.Unmarshal(data, &samples); err != nil || len(samples) != 3 {
		t.Fatalf("%d samples, %v", len(samples), err)
	}
	o := new(Options).resolve()
	for _, s := range samples {
		if mark, claim := o.keyOf(kindRecord, &s.Meta), o.keyOf(kindClaim, &s.Meta); mark != s.Mark || claim != s.Claim {
			t.Errorf("%+v has keys %q and %q", s, mark, claim)
		}
	}
}
