package console

import (
	"strings"
	"testing"
)

// People keep links to these, in runbooks and alerts. A release may add to them.
func TestPagesAndActionsKeepTheirAddresses(t *testing.T) {
	for _, name := range append(strings.Fields("subscription dead parked outbox sagas feeds topic activity"), "") {
		if pages[name] == nil {
			t.Errorf("the page /%s is gone", name)
		}
	}
	for name := range strings.FieldsSeq("pause resume rewind redrive drop retry-key retry-keys skip erase retry-outbox drop-outbox fire end stop") {
		if actions[name] == nil {
			t.Errorf("the action /do/%s is gone", name)
		}
	}
}
