package checker

import "sync"

// ByID is a Checker for messages that carry only an ID, so that a test is free
// to choose their bodies and headers.
type ByID struct {
	*Checker

	mu    sync.Mutex
	known map[string]Message
}

// NewByID returns a ByID for one subscription.
func NewByID() *ByID { return &ByID{Checker: New(), known: map[string]Message{}} }

// Enter gives each ID the next place in key. Call it before they can arrive.
func (c *ByID) Enter(key string, ids ...string) []Message {
	c.mu.Lock()
	defer c.mu.Unlock()
	messages := make([]Message, len(ids))
	for i, id := range ids {
		messages[i] = Message{ID: id, Key: key, Seq: len(c.known) + 1}
		c.known[id] = messages[i]
	}
	return messages
}

// Find returns what was entered for id. Any other ID will count as never sent.
func (c *ByID) Find(id string) Message {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m, ok := c.known[id]; ok {
		return m
	}
	return Message{ID: id}
}
