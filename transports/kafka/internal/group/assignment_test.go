package group

import (
	"slices"
	"testing"

	"github.com/IBM/sarama"
	"pgregory.net/rapid"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
	"github.com/lanebus/lanebus/transports/kafka/internal/coordinator"
	"github.com/lanebus/lanebus/transports/kafka/internal/fetch"
)

// modelWindow is a window in which the test decides what finishes.
type modelWindow struct {
	transports.Member
	transports.Window
	held []int64
}

func (w *modelWindow) Own(int, int) transports.Window { w.held = nil; return w }

func (w *modelWindow) Offer(deliveries []transports.Delivery) int {
	taken := min(len(deliveries), 4-len(w.held))
	for _, d := range deliveries[:taken] {
		w.held = append(w.held, d.Position)
	}
	return taken
}

func (w *modelWindow) Progress(p *transports.Progress) { p.Unfinished = slices.Clone(w.held) }

func TestHandOversNeitherLoseNorRepeat(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := rapid.SliceOfN(rapid.Bool(), 1, 60).Draw(t, "offsets that hold a message")
		end, handled, window := int64(len(log)), map[int64]bool{}, &modelWindow{}
		var c *assignment
		var current fetch.Chunk
		own := func(from coordinator.Commit) {
			start, _ := from.Checkpoint("")
			c, current = newAssignment(conn.TopicPartition{}, sarama.Uuid{}, transports.Subscription{}, window, &metadataLimit{}, start, conn.NoEpoch), fetch.Chunk{Next: start.LowWatermark()}
		}
		own(coordinator.Commit{})
		t.Repeat(map[string]func(*rapid.T){
			"feed": func(t *rapid.T) {
				if from := current.Next; len(current.Deliveries) == 0 {
					current = fetch.Chunk{Next: min(end, from+rapid.Int64Range(1, 10).Draw(t, "fetched"))}
					for offset := from; offset < current.Next; offset++ {
						if log[offset] {
							current.Deliveries = append(current.Deliveries, transports.Delivery{Position: offset})
						}
					}
					c.admit(&current)
				}
				c.offer(&current)
			},
			"finish": func(t *rapid.T) {
				if len(window.held) == 0 {
					t.Skip("nothing is held")
				}
				i := rapid.IntRange(0, len(window.held)-1).Draw(t, "which")
				if handled[window.held[i]] {
					t.Fatalf("offset %d is repeated", window.held[i])
				}
				handled[window.held[i]] = true
				window.held = slices.Delete(window.held, i, i+1)
			},
			"hand over": func(*rapid.T) {
				point, _, _ := c.checkpoint()
				own(point.Trimmed().Commit("", coordinator.DefaultMetadataBytes))
			},
			"": func(t *rapid.T) {
				point, _, _ := c.checkpoint()
				for offset := range end {
					if log[offset] && point.Finished(offset) != handled[offset] {
						t.Fatalf("offset %d is handled: %v, but the checkpoint is %+v", offset, handled[offset], point)
					}
				}
				if idle := current.Next == end && len(current.Deliveries)+len(window.held) == 0; idle && point.LowWatermark() != end {
					t.Fatalf("all is done, but the checkpoint is %+v", point)
				}
			},
		})
	})
}
