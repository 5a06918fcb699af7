package membership

// Event is something that has happened to a member.
type Event interface{ apply(*Machine) }

// Events of the member as a whole.
type (
	// Start begins the search for a slot. Consuming should wait until no request is unanswered.
	Start struct{}

	// Tick says that the [Machine.Deadline] has come.
	Tick struct{}

	// Reply answers an [InspectSlot], an [InspectQueue] or an [EnterSlot].
	Reply struct {
		Failed              bool
		Consumers, Messages int
	}

	// Heard is a message that was delivered from the member's slot.
	Heard struct{ Body []byte }

	// SlotLost says that the broker has ended the member's consumer of a slot.
	SlotLost struct{ Slot int }

	// Announced answers an [Announce].
	Announced struct{ Failed bool }
)

// Events of the member's consumer of one queue, in the order of its life.
type (
	// Consuming comes before the request to consume, since a rival may be heard before the reply.
	Consuming struct {
		Queue, Priority int
		Alone           bool // the queue was just seen to have no consumer
	}

	// Consumed says that the broker has the consumer.
	Consumed struct{ Queue int }

	// Delivered says that a message has come while none was unfinished.
	Delivered struct{ Queue int }

	// Finished says that no message is unfinished any more.
	Finished struct{ Queue int }

	// Releasing says that the consumer has begun to let go.
	Releasing struct{ Queue int }

	// Released says that its channel is closed.
	Released struct{ Queue int }
)

// Action is something that the driver must do. Those about slots, and
// [InspectQueue], must be done in order.
type Action interface{ action() }

// The actions.
type (
	// InspectSlot asks for a [Reply] with a slot's counts.
	InspectSlot struct{ Slot int }

	// InspectQueue asks for a [Reply] with a queue's counts.
	InspectQueue struct{ Queue int }

	// EnterSlot asks to consume from a slot, and for a [Reply].
	EnterSlot struct{ Slot int }

	// LeaveSlot asks to stop consuming from a slot.
	LeaveSlot struct{ Slot int }

	// Announce asks to send Body to every slot, and for an [Announced]. No hand-over
	// waits for a reminder, so it is given up after [ReminderPace], and is no fault.
	Announce struct {
		Body     []byte
		Reminder bool
	}

	// Release asks a queue's consumer to close and consume again, if [Machine.MustRelease] still says so.
	Release struct{ Queue int }

	// ReportStall says that a consumer which is no member holds a queue, or no longer does.
	ReportStall struct {
		Queue   int
		Stalled bool
	}
)

func (InspectSlot) action()  {}
func (InspectQueue) action() {}
func (EnterSlot) action()    {}
func (LeaveSlot) action()    {}
func (Announce) action()     {}
func (Release) action()      {}
func (ReportStall) action()  {}

func (Start) apply(m *Machine) {
	m.started = true
	if m.cfg.Level {
		m.watch.at = m.now.Add(watchPace)
	}
	m.review()
}

func (Tick) apply(*Machine) {}

func (r Reply) apply(m *Machine) {
	if resume := m.resume; resume != nil {
		m.resume = nil
		m.noticeAbsence(m.asked)
		resume(r)
	}
}
