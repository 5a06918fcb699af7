package config

import (
	"strconv"
	"strings"

	"github.com/lanebus/lanebus/transports"
)

const hidden = "xxxxx"

// mayBeSecret spots a URL or a connection string that landed in the wrong place.
func mayBeSecret(text string) bool {
	return strings.ContainsAny(text, "@=") || strings.Contains(text, "://")
}

// quote makes the operator's text fit for an error.
func quote(text string) string {
	if mayBeSecret(text) || len(text) > 250 {
		return "(not shown)"
	}
	return strconv.Quote(text)
}

// hidePassword hides all of an address that it cannot take apart.
func hidePassword(address string) string {
	if u, err := transports.ParseURL(address); err == nil && !strings.ContainsAny(strings.Join(u.Hosts, "")+u.Path, "=;") {
		return u.String()
	}
	if mayBeSecret(address) {
		return hidden
	}
	return address
}

// suggest returns a question that names the nearest of known, if one is near.
func suggest(given string, known []string) string {
	if near := nearest(given, known); near != "" {
		return "; did you mean " + near + "?"
	}
	return ""
}

func nearest(given string, known []string) (best string) {
	given = fold(given)
	least := max(1, len(given)/3) + 1
	for _, candidate := range known {
		// A nested key may be given without its parent.
		leaf := candidate[strings.LastIndexByte(candidate, '.')+1:]
		if d := min(distance(given, fold(candidate)), distance(given, fold(leaf))); d < least {
			best, least = candidate, d
		}
	}
	return best
}

// distance counts the insertions, deletions, changes and swaps that turn a into b.
func distance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			change := previous[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
