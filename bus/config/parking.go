package config

import (
	"errors"
	"math"
	"strings"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/internal/parking"
)

// switched is the program's store with parking turned off, or no store with parking turned on.
type switched struct {
	program bus.ParkingStore
}

func (s switched) ParkingHandle() bus.ParkingHandle {
	if s.program == nil {
		return bus.ParkingHandle(parking.Handle{}.With(parking.Demanded))
	}
	return bus.ParkingHandle(parking.Handle(s.program.ParkingHandle()).With(parking.DrainOnly))
}

// setParking never takes the store away: a member without it would run a parked
// key's new messages ahead of the stored ones.
func setParking(o *options, on bool) {
	if earlier, ok := o.Parking.(switched); ok {
		o.Parking = earlier.program
	}
	if on == (o.Parking == nil) {
		o.Parking = switched{program: o.Parking}
	}
}

// parkedKeys refuses -1, which is no limit in the other settings and none at all in bus.NoKeys.
func parkedKeys(value string) (int, error) {
	n, err := number(0, math.MaxInt)(value)
	switch {
	case strings.EqualFold(value, "none"), fold(value) == "nokeys", err == nil && n == 0:
		return bus.NoKeys, nil
	case err != nil:
		return 0, errors.New("want a whole number above 0, or none to park no new key")
	}
	return n, nil
}
