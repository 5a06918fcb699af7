package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lanebus/lanebus/bus/internal/lanes"
	"github.com/lanebus/lanebus/handler"
)

// errRearranged fails a batch as a whole, since its indexes could acknowledge
// the very message that failed.
var errRearranged = errors.New("the handler rearranged its batch and returned a BatchError")

// batchRunner makes one attempt at a batch.
//
// Middleware wraps single messages, so the messages' chains are nested: the
// innermost step of each adds its message to the batch and enters the next
// message's chain, and the last one calls the handler. On the way back out each
// chain gets its own message's result.
type batchRunner[T any] struct {
	*subscription
	codec  Codec[T]
	handle handler.BatchFunc[T]
	admit  handler.Raw // the middleware around join
}

// batchAttempt is the state of one job.
type batchAttempt[T any] struct {
	*batchRunner[T]
	job      *lanes.Job
	seats    []seat[T]
	entered  int         // how many items have been screened
	stuck    *lanes.Item // the latest item that holds up the rest of its lane
	accepted []*seat[T]
}

// seat is one message's part in a batch.
type seat[T any] struct {
	attempt *batchAttempt[T]
	item    *lanes.Item
	message handler.Message[T]
	context *cause
	joined  bool
	held    bool  // it joined, and the handler gave no result for it
	result  error // the handler's
	judged  error // what the middleware made of it
	pending bool  // it entered its middleware, so judged counts
}

type seatKey struct{}

func (r *batchRunner[T]) Run(job *lanes.Job) {
	a := &batchAttempt[T]{batchRunner: r, job: job, seats: make([]seat[T], len(job.Items))}
	apart(a.proceed)

	var stuck *lanes.Item
	for i := range a.seats {
		s, it := &a.seats[i], job.Items[i]
		if stuck != nil && it.SameLane(stuck) {
			continue
		}
		if s.pending && !s.held {
			if job.Results[i] = r.judge(it, s.judged); s.judged == nil && s.context.attempt.Repeat() {
				job.Results[i].Verdict = lanes.Repeat
			}
		}
		if !job.Results[i].Verdict.Finishes() {
			stuck = it
		}
	}
}

// Exited is not reached, because Run keeps users' code on goroutines of its own.
func (r *batchRunner[T]) Exited(*lanes.Job) {}

// apart runs f where a [runtime.Goexit] ends f alone.
func apart(f func()) {
	var done sync.WaitGroup
	done.Go(f)
	done.Wait()
}

// proceed enters the chains of the remaining messages, and then calls the handler.
func (a *batchAttempt[T]) proceed() {
	for a.entered < len(a.seats) {
		i := a.entered
		a.entered++
		it := a.job.Items[i]
		if a.stuck != nil && it.SameLane(a.stuck) {
			continue
		}
		var raw handler.Message[[]byte]
		if result, decided := a.screen(it, &raw); decided {
			switch {
			case result.Doom == nil:
			case len(a.accepted) > 0 && it.SameLane(a.accepted[len(a.accepted)-1].item):
				// It would be dead-lettered again with each retry of the one before it.
				result = lanes.Result{Verdict: lanes.Held}
			default:
				result = a.deadLetter(it, result.Doom)
			}
			if a.job.Results[i] = result; !result.Verdict.Finishes() {
				a.stuck = it
			}
			continue
		}
		s := &a.seats[i]
		*s = seat[T]{attempt: a, item: it, pending: true, judged: errGoexit}
		if s.judged = a.enter(s, &raw); s.joined {
			return
		}
		if holdsLane(s.judged) {
			a.stuck = it
		}
	}
	a.isolate(a.accepted)
}

func holdsLane(err error) bool {
	outcome, _ := handler.OutcomeOf(err)
	return outcome != handler.OutcomeDone && outcome != handler.OutcomeIgnored
}

func (a *batchAttempt[T]) enter(s *seat[T], raw *handler.Message[[]byte]) (err error) {
	defer a.recoverInto(&err)
	s.context = withCause(s.item.Context(), &raw.Meta)
	return a.admit(context.WithValue(s.context, seatKey{}, s), *raw)
}

// join is the innermost step of one message's chain.
func (r *batchRunner[T]) join(ctx context.Context, raw handler.Message[[]byte]) (err error) {
	s, ok := ctx.Value(seatKey{}).(*seat[T])
	switch {
	case !ok:
		return errors.New("bus: middleware around a batch handler must pass on a context derived from its own")
	case s.joined:
		// Middleware that retries by itself would run this message after later
		// ones of its key. The bus's own retry keeps their order.
		return s.result
	}
	if s.message, err = decode(r.codec, &raw); err != nil {
		return err
	}
	s.joined, s.held, s.result = true, true, handler.ErrHeld
	s.attempt.accepted = append(s.attempt.accepted, s)
	s.attempt.proceed()
	return s.result
}

// isolate calls the handler, halving a batch that fails as a whole, and sets
// each seat's result. It returns the last seat if its lane is held up.
func (a *batchAttempt[T]) isolate(seats []*seat[T]) (stuck *seat[T]) {
	if len(seats) == 0 {
		return nil
	}
	if anyCancelled(seats) {
		return seats[len(seats)-1]
	}
	partial, err := a.call(seats)
	if err != nil && anyCancelled(seats) {
		// One lost partition must not cost the others' messages an attempt.
		return seats[len(seats)-1]
	}
	// Ignore is halved too: it speaks of one message, and would drop them all.
	if outcome, _ := handler.OutcomeOf(err); len(seats) == 1 || err == nil || outcome == handler.OutcomeUnavailable {
		for i, s := range seats {
			if stuck != nil && s.item.SameLane(stuck.item) {
				continue
			}
			s.result, s.held, stuck = err, false, nil
			if err == nil {
				s.result = partial[i]
			}
			if holdsLane(s.result) {
				stuck = s
			}
		}
		return stuck
	}

	first, second := seats[:len(seats)/2], seats[len(seats)/2:]
	stuck = a.isolate(first)
	for stuck != nil && len(second) > 0 && second[0].item.SameLane(stuck.item) {
		second = second[1:]
	}
	if len(second) == 0 {
		return stuck
	}
	return a.isolate(second)
}

func anyCancelled[T any](seats []*seat[T]) bool {
	for _, s := range seats {
		if s.item.Context().Err() != nil {
			return true
		}
	}
	return false
}

// splitBatchError looks through wrapping, but not through an outcome or
// [errors.Join], which may concern the whole batch, as a failed commit does.
func splitBatchError(err error, size int) (handler.BatchError, error) {
	if outcome, delay := handler.OutcomeOf(err); outcome != handler.OutcomeRetry || delay > 0 {
		return nil, err
	}
	for link := err; link != nil; link = errors.Unwrap(link) {
		partial, ok := link.(handler.BatchError) //nolint:errorlint // see above
		if !ok {
			continue
		}
		for i := range partial {
			if i < 0 || i >= size {
				return nil, fmt.Errorf("the handler's BatchError has an index outside its batch of %d", size)
			}
		}
		return partial, nil
	}
	return nil, err
}

// call runs the handler with a context that ends if any of the batch's
// partitions is lost. It returns the failures of single messages, or that of
// the whole batch.
func (a *batchAttempt[T]) call(seats []*seat[T]) (partial handler.BatchError, err error) {
	ctx, cancel := context.WithCancelCause(seats[0].item.Context())
	defer cancel(nil)
	messages := make([]handler.Message[T], len(seats))
	watched := map[context.Context]bool{seats[0].item.Context(): true}
	for i, s := range seats {
		messages[i] = s.message
		if owner := s.item.Context(); !watched[owner] {
			watched[owner] = true
			defer context.AfterFunc(owner, func() { cancel(context.Cause(owner)) })()
		}
	}
	timed, stop := a.withTimeout(ctx, a.job)
	defer stop()

	err = errGoexit
	apart(func() {
		defer a.recoverInto(&err)
		partial, err = splitBatchError(a.handle(timed, messages), len(seats))
	})
	if len(partial) > 0 && len(seats) > 1 && !slices.EqualFunc(messages, seats, inItsSeat) {
		return nil, errRearranged
	}
	return partial, err
}

func inItsSeat[T any](m handler.Message[T], s *seat[T]) bool {
	return m.ID == s.message.ID && m.Key == s.message.Key && m.Time.Equal(s.message.Time)
}
