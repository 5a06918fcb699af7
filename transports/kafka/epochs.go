package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/IBM/sarama"
)

const (
	// From version 3, OffsetForLeaderEpoch takes no more than the right to describe the topic.
	apiEpochEnd     = 23
	epochEndVersion = 3
)

var errEpochAhead = errors.New("it was read under a later leader than the cluster knows of")

// probe asks whether the leader of the given epoch still has everything below read.
type probe struct {
	read        position
	leaderEpoch int32
}

// verdict answers a probe.
type verdict struct {
	intact position // how much of what was read the log still holds, at most
	exact  bool     // the logs are known to be the same up to there
	err    error
}

// validate asks one leader. Where the broker cannot tell, the log counts as intact.
func (c *cluster) validate(ctx context.Context, addr string, probes map[topicPartition]probe) (map[topicPartition]verdict, error) {
	verdicts, asked := map[topicPartition]verdict{}, map[topicPartition]probe{}
	for tp, p := range probes {
		verdicts[tp] = verdict{intact: p.read, exact: true}
		if p.leaderEpoch != noEpoch && c.config.Version.IsAtLeast(sarama.V2_3_0_0) {
			asked[tp] = p
		}
	}
	if len(asked) == 0 {
		return verdicts, nil
	}
	ends, err := send(ctx, c, addr, c.epochEnds, asked)
	if err != nil {
		return nil, fmt.Errorf("compare the log with what was read: %w", err)
	}
	for tp, p := range asked {
		if end, ok := ends.found[tp]; ok {
			verdicts[tp] = p.judge(end)
		} else if ends.found != nil {
			verdicts[tp] = verdict{err: sarama.ErrIncompleteResponse}
		}
	}
	return verdicts, nil
}

// validateOne is validate for a caller that has just described the topic.
func (c *cluster) validateOne(ctx context.Context, at topicPartition, read position) verdict {
	led := c.leader(at)
	verdicts, err := c.validate(ctx, led.addr, map[topicPartition]probe{at: {read, led.epoch}})
	if err != nil {
		return verdict{err: err}
	}
	return verdicts[at]
}

// epoch is the one whose end to ask for. That of the leader's own is the log's end.
func (p probe) epoch() int32 {
	if p.read.epoch == noEpoch {
		return p.leaderEpoch
	}
	return p.read.epoch
}

func (p probe) judge(end epochEnd) verdict {
	switch err := codeError(sarama.KError(end.Code)); {
	case isAny(err, sarama.ErrUnsupportedVersion, sarama.ErrUnsupportedForMessageFormat, sarama.ErrClusterAuthorizationFailed):
		return verdict{intact: p.read, exact: true}
	case err != nil:
		return verdict{err: err}
	case p.read.epoch > p.leaderEpoch:
		return verdict{err: errEpochAhead}
	case end.Offset < 0: // a log in a format without epochs
		return verdict{intact: p.read, exact: true}
	case end.Offset >= p.read.offset:
		return verdict{intact: position{p.read.offset, p.epoch()}, exact: true}
	default:
		return verdict{intact: position{end.Offset, end.Epoch}, exact: p.epoch() < p.leaderEpoch}
	}
}

// epochEnd is a partition in the response, as the wire has it.
type epochEnd struct {
	Code      int16
	Partition int32
	Epoch     int32 // the latest that is not above the one asked for
	Offset    int64
}

type epochEnds struct {
	found map[topicPartition]epochEnd // nil if the broker lacks the request
}

// epochEnds makes an OffsetForLeaderEpoch request.
func (c *cluster) epochEnds(b *sarama.Broker, probes map[topicPartition]probe) (*epochEnds, error) {
	if c.config.ApiVersionsRequest { // which also lets sarama renew its login
		offered, err := b.ApiVersions(&sarama.ApiVersionsRequest{})
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(offered.ApiKeys, func(k sarama.ApiVersionsResponseKey) bool {
			return k.ApiKey == apiEpochEnd && k.MinVersion <= epochEndVersion && epochEndVersion <= k.MaxVersion
		}) {
			return &epochEnds{}, nil
		}
	}
	byTopic := map[string][]int32{}
	for tp := range probes {
		byTopic[tp.topic] = append(byTopic[tp.topic], tp.partition)
	}
	const consumer = int32(-1) // in place of a replica's ID
	body := appendFields(nil, consumer, int32(len(byTopic)))
	for topic, partitions := range byTopic {
		body = appendFields(appendString(body, topic), int32(len(partitions)))
		for _, partition := range partitions {
			p := probes[topicPartition{topic, partition}]
			body = appendFields(body, partition, p.leaderEpoch, p.epoch())
		}
	}
	socket, err := c.tapOf(b)
	if err != nil {
		return nil, err
	}
	response, err := socket.exchange(apiEpochEnd, epochEndVersion, c.config.ClientID, body)
	if err != nil {
		return nil, err
	}
	return decodeEpochEnds(bytes.NewReader(response))
}

func decodeEpochEnds(from io.Reader) (_ *epochEnds, err error) {
	read := func(into any) bool {
		if err == nil {
			err = binary.Read(from, binary.BigEndian, into)
		}
		return err == nil
	}
	ends := &epochEnds{found: map[topicPartition]epochEnd{}}
	var head struct{ ThrottleMillis, Topics int32 }
	var nameBytes uint16
	for read(&head); head.Topics > 0 && read(&nameBytes); head.Topics-- {
		topic := make([]byte, nameBytes)
		read(topic)
		var partitions int32
		var end epochEnd
		for read(&partitions); partitions > 0 && read(&end); partitions-- {
			ends.found[topicPartition{string(topic), end.Partition}] = end
		}
	}
	return ends, err
}
