package sqlstore

import (
	"maps"
	"testing"
)

func FuzzParseHeaders(f *testing.F) {
	for _, seed := range []string{"", "\x01a\x01b", "\x01a\x00\x01b\x02\x00\xff", "\x01a", "\x05a", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "\x80"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		headers, err := ParseHeaders(encoded)
		if err != nil {
			headers = map[string]string{"any bytes": string(encoded)}
		}
		if again, err := ParseHeaders(AppendHeaders(nil, headers)); err != nil || !maps.Equal(again, headers) {
			t.Fatalf("%q came back as %q, %v", headers, again, err)
		}
	})
}
