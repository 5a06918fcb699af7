package jsonl_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/lanebus/lanebus/internal/jsonl"
)

const limit = 100

// read returns each record as "line json".
func read(r io.Reader) (records []string, err error) {
	for record, err := range jsonl.Read(r, limit) {
		if err != nil {
			return records, err
		}
		records = append(records, fmt.Sprintf("%d %s", record.Line, record.JSON))
	}
	return records, nil
}

func utf16(order unicode.Endianness, bom unicode.BOMPolicy, text string) string {
	encoded, _ := unicode.UTF16(order, bom).NewEncoder().String(text)
	return encoded
}

const a, b = `{"z":12345678901234567890123, "a":1.10}`, `{"é":"😀 ],\"}"}`

var goodInputs = map[string]struct {
	input string
	want  []string
}{
	"lines":            {a + "\n" + b + "\n", []string{"1 " + a, "2 " + b}},
	"no last newline":  {a + "\n" + b, []string{"1 " + a, "2 " + b}},
	"CRLF and blanks":  {"\r\n" + a + " \r\n\t\r\n" + b + "\r\n\r\n", []string{"2 " + a, "4 " + b}},
	"CR":               {a + "\r" + b + "\r", []string{"1 " + a, "2 " + b}},
	"joined with BOMs": {"\uFEFF" + a + "\n\uFEFF" + b, []string{"1 " + a, "2 " + b}},
	"UTF-16 LE":        {utf16(unicode.LittleEndian, unicode.UseBOM, a+"\r\n"+b), []string{"1 " + a, "2 " + b}},
	"UTF-16 BE array":  {utf16(unicode.BigEndian, unicode.UseBOM, "["+a+","+b+"]"), []string{"1 " + a, "1 " + b}},
	"array":            {"[\n " + a + "\n ,\n " + b + ",\n]\n", []string{"2 " + a, "4 " + b}},
	"nested arrays":    {"[\n[1,\r\n 2],\n[3]]", []string{"2 [1,2]", "4 [3]"}},
	"as jq prints":     {"{\n  \"a\": [\n 1\n ]\n}\n{\n}\n", []string{`1 {"a":[1]}`, "6 {}"}},
	"scalars":          {"1\n\"x\"", []string{"1 1", `2 "x"`}},
	"at the limit":     {strings.Repeat("1", limit) + "\r\n", []string{"1 " + strings.Repeat("1", limit)}},
	"empty":            {"", nil},
	"empty array":      {" [ ] ", nil},
}

func TestFilesAsPeopleSaveThemReadAlike(t *testing.T) {
	for name, c := range goodInputs {
		got, err := read(iotest.OneByteReader(strings.NewReader(c.input)))
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

var badInputs = []struct {
	input  string
	before int
	want   string
}{
	{"{}\n\n{\"a\":\n{}\n", 1, "line 3: not JSON"},
	{"{} {}\n", 0, "line 1: not JSON"},
	{"1,name\n", 0, "line 1: not JSON"},
	{"{}\n\"caf\xe9\"", 1, "line 2: the text is not UTF-8"},
	{utf16(unicode.LittleEndian, unicode.IgnoreBOM, "{}"), 0, "line 1: the text has NUL bytes"},
	{"{}\n" + strings.Repeat("1", limit+1), 1, "line 2: the value is longer than the limit of 100 bytes"},
	{"[{},\n{}", 2, "line 2: the input ends before"},
	{"[120,\n34", 1, "line 2: the input ends before"},
	{"[{}\n{}]", 1, "line 2: want ',' or ']'"},
	{"[{},,{}]", 1, "line 1: not JSON"},
	{"[{}]\n{}", 1, "line 2: more follows the array"},
	{"[1,2]\n[3,4]\n", 0, "line 1: more follows the array"},
}

func TestABadValueIsNamedByItsLine(t *testing.T) {
	for _, c := range badInputs {
		got, err := read(strings.NewReader(c.input))
		if len(got) != c.before || err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%q: got %q, %v; want %d records and %q", c.input, got, err, c.before, c.want)
		}
	}
}

func TestAReadErrorIsNotAnEnd(t *testing.T) {
	broken := errors.New("disk fault")
	for _, start := range []string{"{}\n", "{}\n12", "[{},", "[{},12", "[{}]"} {
		got, err := read(io.MultiReader(strings.NewReader(start), iotest.ErrReader(broken)))
		if len(got) != 1 || !errors.Is(err, broken) {
			t.Errorf("%q: got %q, %v", start, got, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range goodInputs {
		f.Add(c.input)
	}
	for _, c := range badInputs {
		f.Add(c.input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		var count int
		for record, err := range jsonl.Read(strings.NewReader(input), limit) {
			if err != nil {
				return
			}
			if count++; !json.Valid(record.JSON) || len(record.JSON) > limit {
				t.Fatalf("got %q", record.JSON)
			}
		}
		var elements []json.RawMessage
		if json.Unmarshal([]byte(input), &elements) == nil && elements != nil && len(elements) != count {
			t.Fatalf("read %d of the array's %d elements", count, len(elements))
		}
	})
}
