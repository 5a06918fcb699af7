package servers

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
)

// CutLog does to a killed node what a power cut does: a partition loses its
// records from offset on. A batch must start there, in the last segment.
func (c *KafkaCluster) CutLog(node int, topic string, partition int, offset int64) error {
	dir := filepath.Join(filepath.Dir(c.Nodes[node].logFile), "data", fmt.Sprintf("%s-%d", topic, partition))
	segments, _ := filepath.Glob(filepath.Join(dir, "*.log"))
	if len(segments) == 0 {
		return fmt.Errorf("servers: %s holds no log", dir)
	}
	last := segments[len(segments)-1]
	log, err := os.ReadFile(last)
	if err != nil {
		return err
	}
	// A batch starts with its first offset and the length of the rest.
	for at := 0; at+12 <= len(log); at += 12 + int(binary.BigEndian.Uint32(log[at+8:])) {
		if int64(binary.BigEndian.Uint64(log[at:])) == offset {
			return os.Truncate(last, int64(at))
		}
	}
	return fmt.Errorf("servers: no batch in %s starts at offset %d", last, offset)
}
