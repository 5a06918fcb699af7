// Package jsonl streams the values of JSON Lines, or of one JSON array, from a
// file as people save it: UTF-8 or UTF-16 with a byte order mark, any line
// ending, blank lines and no last newline.
package jsonl

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Record is one value of the input.
type Record struct {
	// Line is where the value starts, from 1.
	Line int

	// JSON is valid and as typed, except that a value which spans lines has lost
	// the space between its tokens. The caller may keep it.
	JSON json.RawMessage
}

// Error is a fault in the input.
type Error struct {
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// Read yields each value of r, and ends after the first error, which is an
// [*Error]. A value of more than maxBytes is one. Input that starts with '[' is
// an array. Otherwise each line holds a value, though an object may also be
// spread over lines as jq prints it.
func Read(r io.Reader, maxBytes int) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		text := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
		s := &scanner{in: bufio.NewReaderSize(text, bufferBytes), maxBytes: maxBytes, line: 1}
		read := s.lines
		if first, ok := s.skipSpace(); ok && first == '[' {
			read = s.array
		}
		err := read(func(record Record) bool { return yield(record, nil) })
		if err != nil {
			yield(Record{}, err)
		}
	}
}

func (s *scanner) lines(yield func(Record) bool) error {
	for {
		if _, ok := s.skipSpace(); !ok {
			return s.readError()
		}
		record, err := s.record(false)
		if err != nil || !yield(record) {
			return err
		}
	}
}

var (
	errAfterArray = errors.New("more follows the array: give one array, or one object a line")
	errOpenArray  = errors.New("the input ends before the array's closing ']'")
)

func (s *scanner) array(yield func(Record) bool) error {
	if s.arrayPerLine() {
		return &Error{s.line, errAfterArray}
	}
	s.next()
	for {
		c, ok := s.skipSpace()
		if !ok {
			return s.failure(errOpenArray)
		}
		if c == ']' {
			break
		}
		record, err := s.record(true)
		if err != nil || !yield(record) {
			return err
		}
		if c, _ := s.skipSpace(); c == ',' {
			s.next()
		} else if c != ']' && c != 0 {
			return &Error{s.line, errors.New("want ',' or ']' after a value of the array")}
		}
	}
	s.next()
	if _, more := s.skipSpace(); more {
		return &Error{s.line, errAfterArray}
	}
	return s.readError()
}

// arrayPerLine spots JSON Lines whose values are arrays, before the elements of
// the first are taken for records.
func (s *scanner) arrayPerLine() bool {
	ahead, err := s.in.Peek(bufferBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		s.late = err
	}
	first, rest, _ := bytes.Cut(ahead, []byte("\n"))
	return bytes.HasPrefix(bytes.TrimSpace(rest), []byte("[")) && json.Valid(first)
}

func (s *scanner) record(inArray bool) (Record, error) {
	line := s.line
	text, err := s.value(inArray)
	if err == nil {
		text, err = checked(text)
	}
	if err != nil {
		return Record{}, &Error{line, err}
	}
	return Record{Line: line, JSON: text}, nil
}

// checked returns a copy of text if it is one JSON value.
func checked(text []byte) ([]byte, error) {
	text = bytes.TrimRight(text, " \t\r\n")
	switch {
	case bytes.IndexByte(text, 0) >= 0:
		return nil, errors.New("the text has NUL bytes: save it as UTF-8, or as UTF-16 with a byte order mark")
	case !utf8.Valid(text):
		return nil, errors.New("the text is not UTF-8: save it as UTF-8, or as UTF-16 with a byte order mark")
	case !bytes.ContainsAny(text, "\r\n") && json.Valid(text):
		return bytes.Clone(text), nil
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, text); err != nil {
		return nil, fmt.Errorf("not JSON: %w", err)
	}
	return compact.Bytes(), nil
}
