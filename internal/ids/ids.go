// Package ids makes message IDs.
package ids

import (
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
)

// New returns a version 7 UUID for the given time. An inbox's index stays
// compact when IDs rise with time. uuid.NewV7 would cost a global lock, a clock
// reading and a call into the system's generator for each message, while the
// runtime's generator is as unpredictable (ChaCha8, seeded by the system).
func New(now time.Time) string {
	var id uuid.UUID
	const version7, variantRFC = 0x7000, 1 << 63
	binary.BigEndian.PutUint64(id[:8], uint64(now.UnixMilli())<<16|version7|rand.Uint64()>>52) //nolint:gosec // see above
	binary.BigEndian.PutUint64(id[8:], variantRFC|rand.Uint64()>>2)                            //nolint:gosec // see above
	return id.String()
}

// Derive returns a version 8 UUID that depends on seed alone.
func Derive(seed []byte) string { return uuid.NewHash(sha256.New(), uuid.Nil, seed, 8).String() }
