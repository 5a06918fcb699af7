package jsonl

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
)

const (
	bufferBytes   = 64 << 10
	byteOrderMark = "\uFEFF"
)

// scanner finds where values end and counts lines. Whether a value is JSON is
// for encoding/json to say, whose Decoder can neither bound one nor place it.
type scanner struct {
	in       *bufio.Reader
	maxBytes int
	line     int
	afterCR  bool
	text     []byte // reused for each value

	// err ends the input. late is one that a look ahead met, and takes effect
	// once the bytes before it are read.
	err, late error
}

func (s *scanner) peek() (byte, bool) {
	if s.err == nil && s.in.Buffered() == 0 {
		s.err = s.late
	}
	if s.err != nil {
		return 0, false
	}
	ahead, err := s.in.Peek(1)
	if err != nil {
		s.err = err
		return 0, false
	}
	return ahead[0], true
}

// next takes the byte that peek returned.
func (s *scanner) next() {
	c, _ := s.in.ReadByte()
	if c == '\r' || c == '\n' && !s.afterCR {
		s.line++
	}
	s.afterCR = c == '\r'
}

// skipSpace also skips the byte order marks of files that were joined.
func (s *scanner) skipSpace() (byte, bool) {
	for {
		c, ok := s.peek()
		switch {
		case c == ' ' || c == '\t' || c == '\r' || c == '\n':
			s.next()
		case c == byteOrderMark[0] && s.skipMark():
		default:
			return c, ok
		}
	}
}

func (s *scanner) skipMark() bool {
	if ahead, _ := s.in.Peek(len(byteOrderMark)); string(ahead) != byteOrderMark {
		return false
	}
	for range len(byteOrderMark) {
		s.next()
	}
	return true
}

// value reads up to the end of the line or, in an array, of the element.
func (s *scanner) value(inArray bool) ([]byte, error) {
	s.text = s.text[:0]
	var depth int
	var inString, escaped bool
	spansLines := inArray
	for {
		c, ok := s.peek()
		switch {
		case !ok && errors.Is(s.err, io.EOF):
			if n := len(s.text); inArray && n > 0 && '0' <= s.text[n-1] && s.text[n-1] <= '9' {
				return nil, errOpenArray // a number that is cut short is still JSON
			}
			return s.text, nil
		case !ok:
			return nil, s.err
		case c == '\r' || c == '\n':
			spansLines = spansLines || string(bytes.TrimSpace(s.text)) == "{"
			if inString || depth <= 0 || !spansLines {
				return s.text, nil
			}
		case escaped:
			escaped = false
		case inString:
			inString, escaped = c != '"', c == '\\'
		case inArray && depth == 0 && (c == ',' || c == ']'):
			return s.text, nil
		case c == '"':
			inString = true
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
		if len(s.text) == s.maxBytes {
			return nil, fmt.Errorf("the value is longer than the limit of %d bytes", s.maxBytes)
		}
		s.text = append(s.text, c)
		s.next()
	}
}

// readError returns why the input ended, or nil if it just did.
func (s *scanner) readError() error {
	if s.err == nil || errors.Is(s.err, io.EOF) {
		return nil
	}
	return &Error{s.line, s.err}
}

// failure prefers a read error to the fault that it caused.
func (s *scanner) failure(err error) error {
	return cmp.Or(s.readError(), error(&Error{s.line, err}))
}
