package parking_test

import (
	"testing"

	"github.com/lanebus/lanebus/internal/parking"
	"github.com/lanebus/lanebus/internal/parking/parkingtest"
)

func TestMemoryKeepsTheContract(t *testing.T) { parkingtest.Run(t, &parking.Memory{}) }
