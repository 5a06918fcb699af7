package kafka

import (
	"slices"
	"testing"

	"github.com/IBM/sarama"
	"pgregory.net/rapid"

	"github.com/lanebus/lanebus/transports"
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
		var current chunk
		own := func(from commit) {
			start, _ := from.checkpoint("")
			c, current = newAssignment(topicPartition{}, sarama.Uuid{}, transports.Subscription{}, window, &metadataLimit{}, start, noEpoch), chunk{next: start.lowWatermark()}
		}
		own(commit{})
		t.Repeat(map[string]func(*rapid.T){
			"feed": func(t *rapid.T) {
				if from := current.next; len(current.deliveries) == 0 {
					current = chunk{next: min(end, from+rapid.Int64Range(1, 10).Draw(t, "fetched"))}
					for offset := from; offset < current.next; offset++ {
						if log[offset] {
							current.deliveries = append(current.deliveries, transports.Delivery{Position: offset})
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
				own(point.trimmed().commit("", defaultMetadataBytes))
			},
			"": func(t *rapid.T) {
				point, _, _ := c.checkpoint()
				for offset := range end {
					if log[offset] && point.finished(offset) != handled[offset] {
						t.Fatalf("offset %d is handled: %v, but the checkpoint is %+v", offset, handled[offset], point)
					}
				}
				if idle := current.next == end && len(current.deliveries)+len(window.held) == 0; idle && point.lowWatermark() != end {
					t.Fatalf("all is done, but the checkpoint is %+v", point)
				}
			},
		})
	})
}
