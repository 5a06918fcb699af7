package wire

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/transports"
)

const (
	// MaxShortString is the most bytes in one of AMQP's names or properties.
	MaxShortString = math.MaxUint8

	// headerCut counts the headers that a dead letter could not keep whole.
	headerCut = transports.HeaderDeadPrefix + "headers-cut"

	// frameReserve is for framing, and for the headers that the broker adds. A
	// delivery that outgrows the frame ends the connection of whoever reads it.
	frameReserve = 1024

	defaultFrameBytes = 128 << 10
	maxTableEntries   = 8000 // the client reads no table beyond 8,192
	cutValueBytes     = 1024
	fieldOverhead     = 9
)

// HeaderText makes a string of any AMQP field. Tables and arrays become JSON.
func HeaderText(field any) string {
	switch v := field.(type) {
	case string:
		return v
	case []byte:
		return string(v)
	case nil:
		return ""
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), scale).FloatString(int(v.Scale))
	case amqp.Table, []any:
		text, _ := json.Marshal(jsonValue(v)) // jsonValue leaves nothing that fails
		return string(text)
	default:
		return fmt.Sprint(v)
	}
}

func jsonValue(field any) any {
	switch v := field.(type) {
	case amqp.Table:
		object := make(map[string]any, len(v))
		for name, value := range v {
			object[name] = jsonValue(value)
		}
		return object
	case []any:
		array := make([]any, len(v))
		for i, value := range v {
			array[i] = jsonValue(value)
		}
		return array
	case nil, bool:
		return v
	case string, []byte, time.Time:
		return HeaderText(v)
	}
	text := HeaderText(field)
	if json.Valid([]byte(text)) { // NaN and the infinities are not
		return json.Number(text)
	}
	return text
}

// propertyNames are AMQP's names for the shortProperties. They are stored with parked messages.
var propertyNames = [...]string{"content-type", "content-encoding", "correlation-id", "reply-to", "expiration", "message-id", "type", "user-id", "app-id"}

func shortProperties(p *amqp.Publishing) [len(propertyNames)]*string {
	return [...]*string{&p.ContentType, &p.ContentEncoding, &p.CorrelationId, &p.ReplyTo, &p.Expiration, &p.MessageId, &p.Type, &p.UserId, &p.AppId}
}

// headerBytes is at least the size of a publishing's properties on the wire.
func headerBytes(p *amqp.Publishing) int {
	size := FieldBytes(p.Headers)
	for _, property := range shortProperties(p) {
		size += len(*property)
	}
	return size
}

// FieldBytes is at least the size of a field on the wire.
func FieldBytes(field any) int {
	size := fieldOverhead
	switch v := field.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case amqp.Table:
		for name, value := range v {
			size += 1 + len(name) + FieldBytes(value)
		}
	case []any:
		for _, value := range v {
			size += FieldBytes(value)
		}
	}
	return size
}

// fitHeaders makes a foreign message's headers fit in limit bytes. It shortens
// the longest values first, then drops headers, ours last.
func fitHeaders(p *amqp.Publishing, limit int) {
	headers := p.Headers
	excess := headerBytes(p) - limit
	if excess <= 0 && len(headers) <= maxTableEntries && longestName(headers) <= MaxShortString {
		return
	}
	excess += len(headerCut) + 2*fieldOverhead
	size := func(name string) int { return 1 + len(name) + FieldBytes(headers[name]) }
	rank := func(name string) int {
		if name == transports.HeaderID || strings.HasPrefix(name, ownPrefix) && !strings.HasPrefix(name, escapePrefix) {
			return 1
		}
		return 0
	}
	names := slices.SortedFunc(maps.Keys(headers), func(a, b string) int {
		return cmp.Or(size(b)-size(a), strings.Compare(a, b))
	})
	cut := map[string]bool{}
	for _, name := range names {
		if text, ok := headers[name].(string); ok && excess > 0 && len(text) > cutValueBytes {
			keep := max(len(text)-excess, cutValueBytes)
			excess -= len(text) - keep
			headers[name], cut[name] = text[:keep], true
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
	for _, name := range names {
		if excess > 0 || len(headers) >= maxTableEntries || len(name) > MaxShortString {
			excess -= size(name)
			delete(headers, name)
			cut[name] = true
		}
	}
	headers[headerCut] = strconv.Itoa(len(cut))
}
