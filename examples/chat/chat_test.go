package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestCountFindsALossARepeatAndASwap(t *testing.T) {
	lines := []line{{Chat: "a"}, {Chat: "b"}, {Chat: "a"}, {Chat: "b"}}
	for name, c := range map[string]struct {
		applied []int
		want    figures
	}{
		"other chats may overtake": {[]int{1, 3, 0, 2}, figures{Sent: 4, Handled: 4}},
		"loss":                     {[]int{0, 1, 2}, figures{Sent: 4, Handled: 3, Lost: 1}},
		"repeat":                   {[]int{0, 1, 2, 3, 0}, figures{Sent: 4, Handled: 4, Duplicates: 1}},
		"swap":                     {[]int{2, 1, 0, 3}, figures{Sent: 4, Handled: 4, OutOfOrder: 1}},
	} {
		got := count(lines, c.applied)
		if clean := c.want == (figures{Sent: 4, Handled: 4}); got != c.want || (got.check() == nil) != clean {
			t.Errorf("%s: got %+v (%v), want %+v", name, got, got.check(), c.want)
		}
	}
}

func read(t *testing.T, content string) ([]line, error) {
	path := filepath.Join(t.TempDir(), "in.jsonl")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return readLines(path)
}

func TestInputReadsAsPeopleSaveIt(t *testing.T) {
	got, err := read(t, "\uFEFF{\"chat\":\"a\",\"text\":\"hi\",\"at\":1}\r\n\r\n{\"Chat\":12345678901234567890,\"text\":\"\"}")
	if want := []line{{0, "a", "hi"}, {1, "12345678901234567890", ""}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v (%v), want %v", got, err, want)
	}
}

func TestBadLineIsNamed(t *testing.T) {
	for bad, mention := range map[string]string{
		`hello`:                    "JSON",
		`null`:                     "object",
		`{"text":"x"}`:             `"chat"`,
		`{"chat":null,"text":"x"}`: `"chat"`,
		`{"chat":{},"text":"x"}`:   `"chat"`,
		`{"chat":"a"}`:             `"text"`,
		`{"chat":"` + strings.Repeat("k", 2000) + `","text":"x"}`:    "limit is 1024",
		`{"chat":"a","text":"` + strings.Repeat("<", 200_000) + `"}`: "limit is 1000000",
	} {
		_, err := read(t, `{"chat":"a","text":"hi"}`+"\n\n"+bad+"\n")
		if err == nil || !strings.Contains(err.Error(), "line 3") || !strings.Contains(err.Error(), mention) {
			t.Errorf("%.40s: got %v, want line 3 and %s", bad, err, mention)
		}
	}
	if _, err := read(t, "\n"); err == nil {
		t.Error("an empty file was accepted")
	}
}
