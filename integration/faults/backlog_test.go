//go:build chaos

package faults_test

import "testing"

func TestHeapDoesNotGrowWithTheBacklog(t *testing.T) {
	onEachBroker(t, 8, func(s *stage) {
		s.addBacklog(100_000, 256)
		small := s.blockedHeap()
		s.addBacklog(900_000, 256)
		large := s.blockedHeap()
		s.Logf("heap with 100,000 waiting: %d KiB; with 1,000,000: %d KiB", small>>10, large>>10)
		if large > small+small/5+mebibyte {
			s.Error("the heap grew with the backlog")
		}
	})
}
