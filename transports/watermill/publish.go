package watermill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanebus/lanebus/transports"
)

// maxChunk keeps a SQL backend's one statement within its limit on parameters.
const maxChunk = 1000

var errBehindFailure = errors.New("watermill: not sent, because an earlier message of its topic failed")

// Publish implements [transports.Transport]. Watermill does not say which
// messages of a failed call were stored, so their outcome is unknown.
func (t *Transport) Publish(ctx context.Context, msgs []transports.Message) error {
	var topics []string
	indexes := map[string][]int{}
	for i := range msgs {
		topic := msgs[i].Topic
		if indexes[topic] == nil {
			topics = append(topics, topic)
		}
		indexes[topic] = append(indexes[topic], i)
	}
	results := make([]transports.Result, len(msgs))
	for _, topic := range topics {
		t.publishTopic(ctx, msgs, indexes[topic], results)
	}
	if slices.ContainsFunc(results, func(r transports.Result) bool { return r.Err != nil }) {
		return &transports.PublishError{Results: results}
	}
	return nil
}

// publishTopic stops at the first failure, so that no message overtakes it.
func (t *Transport) publishTopic(ctx context.Context, msgs []transports.Message, indexes []int, results []transports.Result) {
	for _, i := range indexes {
		results[i] = transports.Result{Fate: transports.Refused, Err: errBehindFailure}
	}
	for n, i := range indexes {
		if err := t.checkMessage(&msgs[i]); err != nil {
			results[i].Err, indexes = err, indexes[:n]
			break
		}
	}
	for chunk := range slices.Chunk(indexes, maxChunk) {
		converted := make([]*message.Message, len(chunk))
		for n, i := range chunk {
			converted[n] = toWatermill(msgs[i])
		}
		result := t.send(ctx, msgs[chunk[0]].Topic, converted)
		for _, i := range chunk {
			results[i] = result
		}
		if result.Err != nil {
			return
		}
	}
}

func (t *Transport) checkMessage(m *transports.Message) error {
	config := m.TopicConfig()
	if err := checkTopicConfig(m.Topic, config); err != nil {
		return fmt.Errorf("%w: %w", transports.ErrInvalid, err)
	}
	if !config.AllowNoSubscribers && !t.keeps(m.Topic) {
		return unsupported("the backend has no History and cannot tell whether %q has a subscription: subscribe on this bus first, or set AllowNoSubscribers", m.Topic)
	}
	// Many backends store metadata as JSON, which would change such bytes quietly.
	if !utf8.ValidString(m.Key) {
		return fmt.Errorf("%w: %w", transports.ErrInvalid, unsupported("the key is not UTF-8"))
	}
	for name, value := range m.Headers {
		if !utf8.ValidString(value) {
			return fmt.Errorf("%w: %w", transports.ErrInvalid, unsupported("the value of header %q is not UTF-8", name))
		}
	}
	return nil
}

func (t *Transport) send(ctx context.Context, topic string, msgs []*message.Message) transports.Result {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, msg := range msgs {
		msg.SetContext(ctx)
	}
	began, err := t.call(ctx, func() error {
		if err := t.publisher.Publish(topic, msgs...); err != nil {
			return fmt.Errorf("watermill: %w", err)
		}
		return nil
	})
	switch {
	case err == nil:
		return transports.Result{}
	case began:
		return transports.Result{Fate: transports.Unknown, Err: err}
	}
	return transports.Result{Fate: transports.Refused, Err: err}
}

// DeadLetter implements [transports.Transport].
func (t *Transport) DeadLetter(ctx context.Context, sub transports.Subscription, msg transports.Message) error {
	if !t.backend.History {
		// With its queue gone, the backend would confirm the letter and drop it.
		a := t.consumer(sub)
		_, err := t.call(ctx, func() error {
			a.mu.Lock()
			defer a.mu.Unlock()
			switch {
			case a.keeper != nil:
				return initialize(a.keeper, sub.DeadLetters())
			case !t.keeps(sub.DeadLetters()):
				return errDeadLettersDropped(sub)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return t.send(ctx, sub.DeadLetters(), []*message.Message{toWatermill(msg)}).Err
}
