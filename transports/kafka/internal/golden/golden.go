// Package golden gives the tests of its sibling packages the samples in ../../testdata.
package golden

import (
	"encoding/json"
	"os"
	"testing"
)

// Read reads a sample of a stored format. Samples never change: a new version
// of a format gets a new one.
func Read[T any](t *testing.T, name string) (sample T) {
	t.Helper()
	data, err := os.ReadFile("../../testdata/" + name)
	if err == nil {
		err = json.Unmarshal(data, &sample)
	}
	if err != nil {
		t.Fatal(err)
	}
	return sample
}
