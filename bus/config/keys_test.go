package config

import (
	"os"
	"strings"
	"testing"
)

// Users' files and variables depend on these, and the API check does not see them. A release may add to them.
func TestKeysAndVariablesKeepTheirGoldenSample(t *testing.T) {
	golden, err := os.ReadFile("testdata/keys-v1.txt")
	if err != nil || len(golden) == 0 {
		t.Fatalf("the sample cannot be read: %v", err)
	}
	meaning := map[string]func(string) string{
		"bus": ownName(busKeys), "topic": ownName(topicKeys), "subscription": ownName(subscriptionKeys),
		"variable": func(name string) string { return busVariables[name] },
	}
	for line := range strings.Lines(string(golden)) {
		fields := strings.Fields(line) // the place, the key, and its other spellings
		place, key, names := fields[0], fields[1], fields[1:]
		if place == "variable" {
			names = names[1:]
		}
		for _, name := range names {
			if got := meaning[place](name); got != key {
				t.Errorf("%s: %s sets %q, want %s", place, name, got, key)
			}
		}
	}
}

func ownName[T any](keys []key[T]) func(string) string {
	return func(name string) string {
		if k, found := findKey(keys, name); found {
			return k.names[0]
		}
		return ""
	}
}
