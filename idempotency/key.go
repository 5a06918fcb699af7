package idempotency

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"strings"

	"github.com/lanebus/lanebus/handler"
)

// Key names one message to a store. It is at most 88 printable ASCII characters,
// whatever bytes the message's own key holds, and never changes between releases.
type Key string

// A key's first letter is the version of its format. Records and claims have one
// each, or a transactional handler behind the middleware would take its own
// claim for a duplicate.
const (
	kindRecord = 'm'
	kindClaim  = 'c'
)

const (
	scopeDigestBytes = 16
	maxPlainID       = 64
)

// keyOf returns "" for a message that has no key.
func (o *Options) keyOf(kind byte, meta *handler.Meta) Key {
	id := o.Key(*meta)
	if id == "" {
		return ""
	}
	scope := make([]byte, 0, 256)
	for _, part := range [...]string{cmp.Or(o.Scope, meta.Subscription), meta.Topic, meta.Type, meta.Source} {
		scope = append(binary.AppendUvarint(scope, uint64(len(part))), part...)
	}
	digest := sha256.Sum256(scope)
	key := base64.RawURLEncoding.AppendEncode(append(scope[:0], kind), digest[:scopeDigestBytes])

	// A plain ID stays readable, and IDs that rise with time keep the index compact.
	if len(id) <= maxPlainID && !strings.ContainsFunc(id, func(r rune) bool { return r < ' ' || r > '~' }) {
		return Key(append(append(key, ':'), id...))
	}
	digest = sha256.Sum256([]byte(id))
	return Key(base64.RawURLEncoding.AppendEncode(append(key, '#'), digest[:]))
}

// headerOrID takes the spelling that sorts first when there are several, so
// that every copy of a message gets the same key.
func headerOrID(meta handler.Meta) string {
	spelling, key := "", meta.ID
	for name, value := range meta.Headers {
		if value != "" && strings.EqualFold(name, Header) && (spelling == "" || name < spelling) {
			spelling, key = name, value
		}
	}
	return key
}
