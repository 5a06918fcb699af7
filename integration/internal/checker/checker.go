// Package checker judges what became of messages under faults.
//
// Senders and the handlers of one subscription record what they do in a
// [Checker], or from a child process in a file that the Checker loads. When the
// faults have stopped, [Checker.Check] says which promise was broken, if any.
package checker

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lanebus/lanebus/transports"
)

// Message is what the checker knows of a message, and can serve as its payload.
type Message struct {
	ID  string `json:"id"`  // "": Key and Seq identify it
	Key string `json:"key"` // "": it has no order
	Seq int    `json:"seq"` // rises within the key, perhaps with gaps
}

func (m Message) String() string {
	if m.ID == "" {
		return fmt.Sprintf("%s#%d", m.Key, m.Seq)
	}
	return fmt.Sprintf("%s#%d (%s)", m.Key, m.Seq, m.ID)
}

type kind string

const (
	sent         kind = "sent"
	uncertain    kind = "uncertain"
	rolledBack   kind = "rolled back"
	started      kind = "started"
	handled      kind = "handled"
	failed       kind = "failed"
	applied      kind = "applied"
	deadLettered kind = "dead-lettered"
	parked       kind = "parked"
)

type event struct {
	Message
	Kind   kind   `json:"kind"`
	Member string `json:"member,omitempty"`
	At     int64  `json:"at"`
}

// now reads the clock that all processes of a machine share and that never steps.
func now() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t)
	return t.Nano()
}

// Recorder notes what happens to messages. It is safe for concurrent use.
type Recorder struct{ record func(event) }

func (r *Recorder) note(k kind, member string, messages ...Message) {
	for _, m := range messages {
		r.record(event{Message: m, Kind: k, Member: member, At: now()})
	}
}

// Sent notes messages that the broker confirmed or the database committed.
func (r *Recorder) Sent(messages ...Message) { r.note(sent, "", messages...) }

// Uncertain notes messages whose outcome the sender never learnt. They may
// arrive or not, and late.
func (r *Recorder) Uncertain(messages ...Message) { r.note(uncertain, "", messages...) }

// RolledBack notes messages that were rolled back or refused. They must never
// arrive, unless they are sent again.
func (r *Recorder) RolledBack(messages ...Message) { r.note(rolledBack, "", messages...) }

// Published notes messages by the fate that a publish reported.
func (r *Recorder) Published(fate transports.Fate, messages ...Message) {
	switch fate {
	case transports.Stored:
		r.Sent(messages...)
	case transports.Refused:
		r.RolledBack(messages...)
	default:
		r.Uncertain(messages...)
	}
}

// Handling notes that a handler has started, and returns the function to call
// with its result. member names one life of a bus: a restart needs a new name.
func (r *Recorder) Handling(member string, m Message) (finish func(error)) {
	r.note(started, member, m)
	return func(err error) {
		if err != nil {
			r.note(failed, member, m)
			return
		}
		r.note(handled, member, m)
	}
}

// Handled notes a handler that succeeded at once.
func (r *Recorder) Handled(member string, m Message) { r.Handling(member, m)(nil) }

// Applied notes transactional effects, in the order that the database holds them.
func (r *Recorder) Applied(messages ...Message) { r.note(applied, "", messages...) }

// DeadLettered notes messages that were found among the dead letters.
func (r *Recorder) DeadLettered(messages ...Message) { r.note(deadLettered, "", messages...) }

// Parked notes messages that the outbox lists as parked, or holds behind one.
func (r *Recorder) Parked(messages ...Message) { r.note(parked, "", messages...) }

// ToFile returns a Recorder for a child process. Each note is one write, so all
// that were made survive kill -9. It panics if it cannot write, as a missing
// note would read as a violation.
func ToFile(file *os.File) *Recorder {
	return &Recorder{func(e event) {
		line, err := json.Marshal(e)
		if err == nil {
			_, err = file.Write(append(line, '\n'))
		}
		if err != nil {
			panic(fmt.Errorf("checker: record: %w", err))
		}
	}}
}

// Checker is a Recorder that keeps its notes and can judge them.
type Checker struct {
	Recorder

	mu     sync.Mutex
	byKey  map[string][]event
	loaded map[string]int64 // how far each file was read
}

// New returns a Checker for one subscription.
func New() *Checker {
	c := &Checker{byKey: map[string][]event{}, loaded: map[string]int64{}}
	c.record = func(e event) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.byKey[e.Key] = append(c.byKey[e.Key], e)
	}
	return c
}

// Load adds what children have written through [ToFile] since the last Load.
func (c *Checker) Load(paths ...string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, path := range paths {
		if err := c.load(path); err != nil {
			return fmt.Errorf("checker: load %s: %w", path, err)
		}
	}
	return nil
}

func (c *Checker) load(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Seek(c.loaded[path], io.SeekStart); err != nil {
		return err
	}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // a line with no end is still being written
		}
		var e event
		if err == nil {
			err = json.Unmarshal(line, &e)
		}
		if err != nil {
			return err
		}
		c.byKey[e.Key] = append(c.byKey[e.Key], e)
		c.loaded[path] += int64(len(line))
	}
}
