package store

import (
	"maps"
	"testing"
)

func FuzzParseHeaders(f *testing.F) {
	for _, seed := range []string{"", "\x01a\x01b", "\x01a\x00\x01b\x02\x00\xff", "\x01a", "\x05a", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "\x80"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		headers, err := parseHeaders(encoded)
		if err != nil {
			headers = map[string]string{"any bytes": string(encoded)}
		}
		if again, err := parseHeaders(appendHeaders(nil, headers)); err != nil || !maps.Equal(again, headers) {
			t.Fatalf("%q came back as %q, %v", headers, again, err)
		}
	})
}

func TestFairSharesCoverEverySlotOnce(t *testing.T) {
	for relays := 1; relays <= slotCount+2; relays++ {
		var all Slots
		for place := range relays {
			share := fairShare(place, relays)
			if all&share != 0 || share == 0 && place < slotCount {
				t.Fatalf("relay %d of %d has %b beside %b", place, relays, share, all)
			}
			all |= share
		}
		if all != ^Slots(0) {
			t.Fatalf("%d relays cover %b", relays, all)
		}
	}
}
