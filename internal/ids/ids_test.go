package ids

import (
	"testing"
	"time"

	"github.com/google/uuid"
)

func TestIDsAreDistinctVersion7UUIDs(t *testing.T) {
	now := time.Now().Truncate(time.Millisecond)
	seen := map[uuid.UUID]bool{}
	for range 10_000 {
		id, err := uuid.Parse(New(now))
		if err != nil || id.Version() != 7 || id.Variant() != uuid.RFC4122 || !time.Unix(id.Time().UnixTime()).Equal(now) || seen[id] {
			t.Fatalf("got %v (%v)", id, err)
		}
		seen[id] = true
	}
}
