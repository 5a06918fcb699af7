package bus

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/transports"
)

const structuredMediaType = "application/cloudevents"

func isStructured(contentType string) bool {
	return len(contentType) >= len(structuredMediaType) && strings.EqualFold(contentType[:len(structuredMediaType)], structuredMediaType)
}

func mediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// unpackStructured rewrites a CloudEvent in structured mode as binary mode.
func unpackStructured(m *handler.Message[[]byte]) error {
	if format := mediaType(m.Headers[transports.HeaderContentType]); format != structuredMediaType+"+json" {
		return fmt.Errorf("the CloudEvents format is %q, want %s+json", format, structuredMediaType)
	}
	var members map[string]json.RawMessage
	if err := json.Unmarshal(m.Data, &members); err != nil {
		return fmt.Errorf("the structured CloudEvent is not a JSON object: %w", err)
	}
	delete(m.Headers, transports.HeaderContentType)
	for name, value := range members {
		if name != "data" && name != "data_base64" && string(value) != "null" {
			m.Headers[transports.EventPrefix+name] = jsonText(value)
		}
	}
	if m.Headers[transports.HeaderEventSpec] == "" {
		return errors.New("the structured CloudEvent has no specversion")
	}

	m.Data = nil
	if encoded := members["data_base64"]; encoded != nil && string(encoded) != "null" {
		if err := json.Unmarshal(encoded, &m.Data); err != nil {
			return fmt.Errorf("the structured CloudEvent's data_base64: %w", err)
		}
		return nil
	}
	m.Data = members["data"]
	switch kind := mediaType(m.Headers[headerContentType]); {
	case kind == "":
		m.Headers[headerContentType] = "application/json"
	case !strings.HasSuffix(kind, "/json") && !strings.HasSuffix(kind, "+json"):
		m.Data = []byte(jsonText(m.Data))
	}
	return nil
}

// jsonText returns a JSON string's content, and any other value as written.
func jsonText(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
