package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lanebus/lanebus/internal/backoff"
	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/internal/letters"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/conn"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/consume"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/publish"
	"github.com/lanebus/lanebus/transports/rabbitmq/internal/topology"
)

const (
	walkBatch      = 256
	walkBatchBytes = 4 << 20
	walkTimeout    = 30 * time.Second
	takeTimeout    = 25 * time.Second // within the bound on a request, so that the error names the cause
)

var (
	walkRetry = backoff.Policy{Min: 10 * time.Millisecond, Max: 500 * time.Millisecond}

	errOtherReader = errors.New("another client is reading the dead letters, or their queue does not answer")
	errNotTaken    = errors.New("the broker did not hand the dead letters over: it is too busy, or the user may not read their queue")
	errTooEarly    = fmt.Errorf("%w, and its new queues are not ready: redrive once `lanebus resize` has finished", transports.ErrResizing)
)

// walk is one pass over a dead-letter queue. AMQP cannot look without taking, and
// a queue redelivers in the order of return. So it takes all the letters at
// once, on one channel: however the walk ends, those left go back together, in order.
type walk struct {
	conn.Session
	client *consume.Client
	sub    transports.Subscription
	queues []string // where a redrive goes
	counts []int    // of queues, before each resize
	most   int      // the longest list that may be taken

	provisional bool // a resize may yet replace the queues

	consumers []<-chan amqp.Delivery // each holds MaxPrefetch letters, and the last the rest
	received  int
	remaining int             // present at the start, and not yet received
	sorted    []amqp.Delivery // received, and not yet visited
	removed   bool
}

// Walk visits the dead letters, oldest first, and does with each what visit says.
func Walk(ctx context.Context, t *consume.Client, sub transports.Subscription, visit func(transports.Message) (transports.DeadLetterAction, error)) error {
	return walkUpTo(ctx, t, sub, math.MaxInt, visit)
}

// Peek is a walk that keeps every letter, and takes none of a list longer than most.
func Peek(ctx context.Context, t *consume.Client, sub transports.Subscription, most int, visit func(transports.Message) error) error {
	return walkUpTo(ctx, t, sub, most, letters.Keeping(visit))
}

func walkUpTo(ctx context.Context, t *consume.Client, sub transports.Subscription, most int, visit letters.Visit) error {
	connection, err := t.Dialer.Dial(ctx, "dead letters "+sub.Name+"."+sub.Topic)
	if err != nil {
		return conn.Wrap(err)
	}
	defer connection.Close()
	w := &walk{Session: conn.Session{Conn: connection}, client: t, sub: sub, most: most}
	sorter := letters.Sorter{Owner: ownerOf(sub)}
	defer sorter.Warn(t.Dialer.Logger, "rabbitmq: dead letters from another queue were left out; name that queue, or none for the subscription's own, to reach them")
	visit = sorter.Only(visit)
	var visitErr error
	err = w.begin(ctx)
	for err == nil && visitErr == nil && w.remaining+len(w.sorted) > 0 {
		var batch []amqp.Delivery
		if batch, err = w.nextBatch(ctx); err == nil {
			// The broker has granted the whole list, and the client would buffer all that it reads meanwhile.
			resume := w.Conn.Socket.Pause()
			var verdicts []verdict
			verdicts, visitErr = w.judge(ctx, batch, visit)
			err = w.carryOut(ctx, verdicts)
			resume()
		}
	}
	if err = cmp.Or(err, w.end(ctx)); err == nil {
		return visitErr
	}
	return errors.Join(visitErr, conn.AboutSubscription(sub, cmp.Or(ctx.Err(), connection.Explain(err))))
}

func (w *walk) findQueues(ctx context.Context) (err error) {
	defer w.Conn.Guard(ctx, 0)()
	if w.queues, w.provisional, err = w.client.Declarer.FindQueues(&w.Session, w.sub); err == nil {
		w.counts, err = w.client.Declarer.EarlierPartitions(&w.Session, w.sub)
	}
	return err
}

func (w *walk) begin(ctx context.Context) error {
	if err := w.findQueues(ctx); err != nil {
		return conn.Classify(err)
	}
	for began, tries := time.Now(), 1; ; tries++ {
		err := w.takeAll(ctx)
		switch {
		case conn.Reply(err).Code == amqp.NotFound && w.sub.Queue == "":
			w.remaining = 0
			return nil // the subscription exists, and its next dead letter recreates the queue
		case !errors.Is(err, errOtherReader) || time.Since(began) > walkTimeout:
			return conn.Classify(err)
		case !walkRetry.Wait(ctx, tries):
			return ctx.Err()
		}
	}
}

func (w *walk) takeAll(ctx context.Context) error {
	counted := w.Conn.Guard(ctx, 0)
	q, err := w.FindQueue(w.sub.DeadLetters())
	counted()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	if q.Consumers > 0 {
		return errOtherReader
	}
	if q.Messages > w.most {
		return &transports.ListTooLongError{Letters: q.Messages, Most: w.most}
	}
	if q.Messages > topology.MaxPrefetch {
		// To hang up before the last consumer has begun would put the first letters behind the rest.
		ctx = context.WithoutCancel(ctx)
	}
	defer w.Conn.Guard(ctx, 0)()
	w.remaining = q.Messages
	if err := w.consume(q.Messages); err != nil {
		return err
	}
	// The count is good only if nobody else began in the meantime.
	if q, err = w.recount(ctx); err == nil && (q.Consumers > len(w.consumers) || w.remaining == 0 && !w.trulyEmpty(q)) {
		giveBack := w.discard()
		giveBack()
		return errOtherReader
	}
	return err
}

// recount waits until the queue has all the consumers. It asks over another
// connection if there are letters, since on this one the answer would come behind
// them, and all would pile up in memory.
func (w *walk) recount(ctx context.Context) (amqp.Queue, error) {
	if w.remaining == 0 {
		return w.FindQueue(w.sub.DeadLetters())
	}
	defer w.Conn.Socket.Pause()()
	for began, tries := time.Now(), 1; ; tries++ {
		q, err := w.client.Declarer.DeadLetterQueue(ctx, w.sub)
		switch {
		case err != nil || len(w.consumers) == 1 || q.Consumers >= len(w.consumers):
			return q, err
		case time.Since(began) > takeTimeout:
			return q, errNotTaken
		case !walkRetry.Wait(ctx, tries):
			return q, ctx.Err()
		}
	}
}

// trulyEmpty checks a count of zero, which is also what the broker says when the
// queue does not answer. A true answer counts this consumer, and one more round
// trip brings any letter that it was given.
func (w *walk) trulyEmpty(q amqp.Queue) bool {
	if _, err := w.FindQueue(q.Name); err != nil || q.Consumers != 1 {
		return false
	}
	select {
	case <-w.consumers[0]:
		return false
	case <-time.After(walkRetry.Min):
		return true
	}
}

// consume takes n letters. The queue fills each consumer as it begins, and takes
// their letters back in the order in which they began.
func (w *walk) consume(n int) error {
	consumers := 1
	if n > topology.MaxPrefetch {
		// The spare one gets the letters that arrive meanwhile, which so go back last.
		consumers = (n+topology.MaxPrefetch-1)/topology.MaxPrefetch + 1
		if err := w.lock(); err != nil {
			return err
		}
	}
	ch, err := w.Channel()
	if err == nil {
		err = ch.Qos(topology.MaxPrefetch, 0, false)
	}
	if consumers > 1 { // one write, so that the broker gets all the requests or none
		w.Conn.Socket.Cork()
		defer w.Conn.Socket.Uncork()
	}
	// Walks that collide must not rank equal, or the broker would deal the letters out among them.
	priority := rand.Int32N(1 << 30) //nolint:gosec // no secret
	for i := 0; err == nil && i < consumers; i++ {
		// To wait for each answer would leave time to be killed with only some letters taken,
		// and the last one's comes behind the others' letters.
		var letters <-chan amqp.Delivery
		noWait, args := consumers > 1, amqp.Table{consume.PriorityArg: priority + int32(i)}
		if letters, err = ch.Consume(w.sub.DeadLetters(), consume.Tag+strconv.Itoa(i), false, false, false, noWait, args); err == nil {
			w.consumers = append(w.consumers, letters)
		}
	}
	return err
}

// lock keeps two walks from beginning together, and each taking a part of a long
// list. It is an exclusive queue, which ends with the connection. A user who may
// not declare one goes without.
func (w *walk) lock() error {
	ch, err := w.Channel()
	if err != nil {
		return err
	}
	args := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic}
	switch _, err = ch.QueueDeclare(string(topology.NamesOf(w.sub))+"listing", false, false, true, false, args); conn.Reply(err).Code {
	case amqp.ResourceLocked:
		return errOtherReader
	case amqp.AccessRefused:
		return nil
	}
	return err
}

func (w *walk) receive(ctx context.Context) (batch []amqp.Delivery, err error) {
	defer w.Conn.Guard(ctx, conn.LeaveTimeout)()
	for size := 0; w.remaining > 0 && len(batch) < walkBatch && size < walkBatchBytes; {
		select {
		case d, ok := <-w.consumers[w.received/topology.MaxPrefetch]:
			if !ok {
				return nil, consume.ErrCancelled
			}
			batch = append(batch, d)
			size += letterBytes(&d)
			w.remaining--
			w.received++
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return batch, nil
}

// verdict is a letter that is to leave the list.
type verdict struct {
	tag     uint64
	redrive *transports.Message
	origin  string // the partition in which it failed
}

func (w *walk) judge(ctx context.Context, batch []amqp.Delivery, visit func(transports.Message) (transports.DeadLetterAction, error)) (verdicts []verdict, err error) {
	for i := range batch {
		if err := ctx.Err(); err != nil {
			return verdicts, err
		}
		letter := w.client.Format.Decode(w.sub.DeadLetters(), &batch[i]).Message
		switch action, err := visit(letter); {
		case err != nil:
			return verdicts, err
		case action == transports.Redrive && w.provisional:
			return verdicts, conn.AboutSubscription(w.sub, errTooEarly)
		case action == transports.Redrive:
			verdicts = append(verdicts, verdict{tag: batch[i].DeliveryTag, redrive: new(transports.Revive(w.sub, letter)), origin: letter.Headers[transports.HeaderDeadPartition]})
		case action == transports.Purge:
			verdicts = append(verdicts, verdict{tag: batch[i].DeliveryTag})
		}
	}
	return verdicts, nil
}

// carryOut removes a redriven letter only once its copy is confirmed.
func (w *walk) carryOut(ctx context.Context, verdicts []verdict) error {
	var copies []transports.Message
	// Another client's messages all reach the first queue, whatever their keys. A key
	// goes back to where it came from, or two members could run it at once.
	inFirst := map[string]bool{}
	for _, v := range verdicts {
		if v.redrive != nil {
			copies = append(copies, *v.redrive)
			if v.redrive.Key != "" && v.origin == "0" && !w.onceInFirst(v.redrive.Key) {
				inFirst[v.redrive.Key] = true
			}
		}
	}
	sendErr := w.client.Publisher.Send(ctx, copies, func(m *transports.Message) publish.Route {
		queue := w.queues[w.client.Publisher.Bucket(m.Key)%len(w.queues)]
		if inFirst[m.Key] {
			queue = w.queues[0]
		}
		return publish.Route{Exchange: amqp.DefaultExchange, Key: queue, Foreign: true}
	})
	results := transports.Results(len(copies), sendErr)
	for _, v := range verdicts {
		if v.redrive != nil {
			stored := results[0].Fate == transports.Stored
			if results = results[1:]; !stored {
				continue
			}
		}
		if err := w.Ch.Ack(v.tag, false); err != nil {
			return err
		}
		w.removed = true
	}
	if errors.Is(sendErr, transports.ErrNoSubscribers) {
		return fmt.Errorf("the redrive was refused, because a queue of the subscription was %w", transports.ErrNotFound)
	}
	return sendErr
}

// onceInFirst reports that the first queue was the key's own before some resize.
func (w *walk) onceInFirst(key string) bool {
	return slices.ContainsFunc(w.counts, func(count int) bool { return w.client.Publisher.Bucket(key)%count == 0 })
}

// end gives back the letters that are kept.
func (w *walk) end(ctx context.Context) error {
	defer w.Conn.Guard(ctx, conn.LeaveTimeout)()
	defer w.discard()()
	if w.removed {
		return consume.Fence(w.Ch, w.sub.DeadLetters())
	}
	if w.received > 0 && w.remaining > topology.MaxPrefetch {
		// The answer to a goodbye would come behind all the letters that nobody wants.
		_ = w.Conn.Socket.Close()
	}
	return nil
}

// discard drops the letters that still arrive, behind which the broker's answers
// queue, until giveBack closes the channel.
func (w *walk) discard() (giveBack func()) {
	var discarding sync.WaitGroup
	for _, letters := range w.consumers {
		discarding.Go(func() {
			for range letters { //nolint:revive // until the channel closes
			}
		})
	}
	return func() {
		w.Close()
		discarding.Wait()
		w.consumers = nil
	}
}
