package main

import (
	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/events"
)

// The public events are all that the two services share.

type orderEvent interface{ orderID() string }

type orderPlaced struct {
	Order string `json:"order"`
	Cents int    `json:"cents"`
}

type orderWithdrawn struct {
	Order string `json:"order"`
}

func (e orderPlaced) orderID() string    { return e.Order }
func (e orderWithdrawn) orderID() string { return e.Order }

var (
	placed    = events.Type[orderPlaced]{Name: "sales.order.OrderPlaced"}
	withdrawn = events.Type[orderWithdrawn]{Name: "sales.order.OrderWithdrawn"}
)

func ordersTopic(name string) bus.Topic[orderEvent] {
	return bus.Topic[orderEvent]{Name: name, Partitions: 2, Key: orderEvent.orderID, Codec: events.Union[orderEvent](placed, withdrawn)}
}
