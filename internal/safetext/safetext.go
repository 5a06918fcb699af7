// Package safetext makes text of any origin fit for a header, a column or a log.
package safetext

import "strings"

// MaxBytes is the most that [Clip] returns.
const MaxBytes = 2048

// Clip returns valid UTF-8 with no NUL, cut to [MaxBytes] with an ellipsis.
func Clip(text string) string { return ClipTo(text, MaxBytes) }

// ClipTo is [Clip] with another limit, of at least 3 bytes.
func ClipTo(text string, limit int) string {
	const ellipsis = "…"
	cut := len(text) > limit
	if cut {
		text = text[:limit-len(ellipsis)]
	}
	text = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "?"), "?")
	if cut {
		text += ellipsis
	}
	return text
}
