package events

import (
	"reflect"
	"testing"

	"github.com/lanebus/lanebus/bus"
)

// A setting that is added to bus.Topic must reach the broker through Subscribe too.
func TestUndecodedKeepsEverySettingOfTheTopic(t *testing.T) {
	var topic bus.Topic[int]
	fields := reflect.ValueOf(&topic).Elem()
	for field, value := range fields.Fields() {
		switch {
		case value.CanInt():
			value.SetInt(7)
		case value.Kind() == reflect.String:
			value.SetString(field.Name)
		case value.Kind() == reflect.Bool:
			value.SetBool(true)
		case field.Name == "Key", field.Name == "Type", field.Name == "Codec":
			continue
		default:
			t.Fatalf("field %s is of a kind that this test cannot fill", field.Name)
		}
		if got := reflect.ValueOf(undecoded(topic)).FieldByName(field.Name); !got.Equal(value) {
			t.Errorf("field %s is %v, want %v", field.Name, got, value)
		}
	}
}
