package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/lanebus/lanebus/internal/jsonl"
	"github.com/lanebus/lanebus/transports"
)

// line is one thing said in a conversation. N is its place among all the lines.
type line struct {
	N    int    `json:"n"`
	Chat string `json:"chat"`
	Text string `json:"text"`
}

// sampleLines returns 2,000 lines in 50 conversations, in the short bursts in which people type.
func sampleLines() []line {
	const total, conversations = 2000, 50
	lines := make([]line, 0, total)
	for burst := 0; len(lines) < total; burst++ {
		chat := fmt.Sprintf("chat-%d", burst%conversations+1)
		for range min(1+rand.IntN(4), total-len(lines)) { //nolint:gosec // sample data
			lines = append(lines, line{N: len(lines), Chat: chat, Text: fmt.Sprintf("line %d", len(lines)+1)})
		}
	}
	return lines
}

func readLines(path string) ([]line, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	var lines []line
	for record, err := range jsonl.Read(file, transports.MaxBodyBytes) {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		l, err := parseLine(len(lines), record.JSON)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, &jsonl.Error{Line: record.Line, Err: err})
		}
		lines = append(lines, l)
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s has no lines", path)
	}
	return lines, nil
}

func parseLine(n int, object []byte) (line, error) {
	var fields struct{ Chat, Text json.RawMessage }
	if object[0] != '{' || json.Unmarshal(object, &fields) != nil {
		return line{}, errors.New(`want an object such as {"chat":"a","text":"hello"}`)
	}
	chat, _ := scalar(fields.Chat)
	text, hasText := scalar(fields.Text)
	switch {
	case chat == "":
		return line{}, errors.New(`"chat" must be a number or a string that is not empty`)
	case len(chat) > transports.MaxKeyBytes:
		return line{}, fmt.Errorf(`"chat" is %d bytes, the limit is %d`, len(chat), transports.MaxKeyBytes)
	case !hasText:
		return line{}, errors.New(`"text" must be a string`)
	}
	l := line{N: n, Chat: chat, Text: text}
	body, err := json.Marshal(l)
	if len(body) > transports.MaxBodyBytes {
		return line{}, fmt.Errorf("the message is %d bytes, the limit is %d", len(body), transports.MaxBodyBytes)
	}
	return l, err
}

// scalar returns a JSON string's content, or a number as it was typed.
func scalar(value json.RawMessage) (text string, ok bool) {
	if len(value) > 0 && value[0] == '"' {
		err := json.Unmarshal(value, &text)
		return text, err == nil
	}
	var number json.Number
	err := json.Unmarshal(value, &number)
	return number.String(), err == nil && number != ""
}
