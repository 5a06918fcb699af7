package checker

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

var (
	a1, a2, a3 = Message{Key: "a", Seq: 1}, Message{Key: "a", Seq: 2}, Message{Key: "a", Seq: 3}
	b1         = Message{Key: "b", Seq: 1}
	errHandler = errors.New("the handler failed")
)

func handle(c *Checker, messages ...Message) {
	for _, m := range messages {
		c.Handled("one", m)
	}
}

func TestVerdicts(t *testing.T) {
	for _, test := range []struct {
		name  string
		rules Rules
		play  func(c *Checker) // a1 and a2 have been sent
		want  []Fault
	}{
		{"all is well", Rules{Clean: true, Effects: true}, func(c *Checker) { handle(c, a1, a2); c.Applied(a1, a2) }, nil},
		{"a loss", Rules{}, func(c *Checker) { handle(c, a2) }, []Fault{Lost}},
		{"a handler that never succeeds", Rules{}, func(c *Checker) { handle(c, a1); c.Handling("one", a2)(errHandler) }, []Fault{Lost}},
		{"a missing effect", Rules{Effects: true}, func(c *Checker) { handle(c, a1, a2); c.Applied(a1) }, []Fault{Lost}},
		{"dead-lettered and parked", Rules{Effects: true}, func(c *Checker) { c.DeadLettered(a1); c.Parked(a2) }, nil},
		{"a repeat after a crash", Rules{}, func(c *Checker) { handle(c, a1, a2, a1) }, nil},
		{"a repeat in a clean run", Rules{Clean: true}, func(c *Checker) { handle(c, a1, a2, a1) }, []Fault{HandledTwice}},
		{"a duplicate effect", Rules{}, func(c *Checker) { c.Applied(a1, a2, a2) }, []Fault{AppliedTwice}},
		{"a swap", Rules{}, func(c *Checker) { handle(c, a2, a1) }, []Fault{OutOfOrder}},
		{"a swap of effects", Rules{}, func(c *Checker) { handle(c, a1, a2); c.Applied(a2, a1) }, []Fault{OutOfOrder}},
		{"a swap, unordered", Rules{Unordered: true}, func(c *Checker) { handle(c, a2, a1) }, nil},
		{"passing a retry", Rules{}, func(c *Checker) { c.Handling("one", a1)(errHandler); handle(c, a2, a1) }, []Fault{OutOfOrder}},
		{"passing a dead letter", Rules{}, func(c *Checker) { c.Handling("one", a1)(errHandler); handle(c, a2); c.DeadLettered(a1) }, nil},
		{"keys in parallel", Rules{Clean: true}, func(c *Checker) {
			c.Sent(b1)
			defer c.Handling("one", b1)(nil)
			handle(c, a1, a2)
		}, nil},
		{"an overlap", Rules{}, func(c *Checker) {
			handle(c, a1)
			defer c.Handling("one", a1)(nil)
			handle(c, a2)
		}, []Fault{Overlap}},
		{"a killed member", Rules{}, func(c *Checker) { c.Handling("killed", a1); handle(c, a1, a2) }, nil},
		{"two members at once in a clean run", Rules{Clean: true}, func(c *Checker) {
			finish := c.Handling("two", a1)
			handle(c, a1)
			finish(errHandler)
			handle(c, a2)
		}, []Fault{Overlap}},
		{"a rolled-back message", Rules{}, func(c *Checker) { c.RolledBack(a3); handle(c, a1, a2, a3) }, []Fault{Phantom}},
		{"a message from nowhere", Rules{}, func(c *Checker) { handle(c, a1, a2, a3) }, []Fault{Phantom}},
		{"uncertain messages", Rules{}, func(c *Checker) { c.Uncertain(a3, b1); handle(c, a1, a2, a3) }, nil},
		{"messages with no key", Rules{Clean: true}, func(c *Checker) {
			first, second := Message{Seq: 1}, Message{Seq: 2}
			c.Sent(first, second)
			handle(c, a1, a2, second, first)
		}, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := New()
			c.Sent(a1, a2)
			test.play(c)
			report := c.Check(test.rules)
			var got []Fault
			for _, v := range report.Violations {
				got = append(got, v.Fault)
			}
			if !slices.Equal(got, test.want) || (report.Err() == nil) != (test.want == nil) {
				t.Errorf("got %v, want %v\n%v", got, test.want, report.Err())
			}
		})
	}
}

func TestAViolationNamesTheKeyAndItsHistory(t *testing.T) {
	c := New()
	c.Sent(a1, a2, b1)
	handle(c, b1, a2, a1)
	text := c.Check(Rules{}).Err().Error()
	for _, want := range []string{`key "a"`, "1 out of order", "a#2 started by one", "a#1 handled by one"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

func TestFilesOfChildrenAreMergedByTime(t *testing.T) {
	child := func(name string) (*Recorder, *os.File) {
		file, err := os.Create(filepath.Join(t.TempDir(), name))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { file.Close() })
		return ToFile(file), file
	}
	one, oneFile := child("one")
	two, twoFile := child("two")
	c := New()
	load := func() {
		if err := c.Load(oneFile.Name(), twoFile.Name()); err != nil {
			t.Fatal(err)
		}
	}
	c.Sent(a1, a2, a3)
	two.Handled("two", a1)
	one.Handled("one", a2)
	load()
	if c.Pending() == nil {
		t.Error("nothing is pending before the last message")
	}
	two.Handling("two", a3)(errHandler)
	two.Handled("two", a3)
	if _, err := oneFile.WriteString(`{"key":"cut off by a ki`); err != nil {
		t.Fatal(err)
	}
	load()
	if report := c.Verify(t, Rules{Clean: true}); report.Handled != 3 || report.Redeliveries != 1 || report.Retries != 1 || c.Pending() != nil {
		t.Errorf("got %+v", report)
	}
}

// spy is a test whose failures are only noted.
type spy struct {
	testing.TB
	cleanup func()
	failed  bool
}

func (s *spy) Cleanup(f func())      { s.cleanup = f }
func (s *spy) Errorf(string, ...any) { s.failed = true }

func TestBaselineFindsLeaks(t *testing.T) {
	patience := baselineTimeout
	t.Cleanup(func() { baselineTimeout = patience })
	leaks := func(leak func(t *testing.T)) (failed bool) {
		t.Run("", func(t *testing.T) {
			s := &spy{TB: t}
			Baseline(s)
			leak(t)
			s.cleanup()
			failed = s.failed
		})
		return failed
	}
	if leaks(func(*testing.T) {}) {
		t.Error("found a leak where there is none")
	}
	baselineTimeout = 0
	if !leaks(func(t *testing.T) { go func() { <-t.Context().Done() }() }) {
		t.Error("missed a goroutine")
	}
	if runtime.GOOS == "linux" && !leaks(func(t *testing.T) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { listener.Close() })
	}) {
		t.Error("missed a socket")
	}
}

func TestMessagesKnownByIDAreJudgedInTheOrderEntered(t *testing.T) {
	c := NewByID()
	c.Sent(c.Enter("k", "first", "second", "third")...)
	for _, id := range []string{"second", "first", "stranger"} {
		c.Handled("member", c.Find(id))
	}
	if r := c.Check(Rules{}); r.Count(OutOfOrder) != 1 || r.Count(Lost) != 1 || r.Count(Phantom) != 1 {
		t.Errorf("want a swap, a loss and a phantom, got %v", r.Err())
	}
}
