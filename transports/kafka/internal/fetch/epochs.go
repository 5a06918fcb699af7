package fetch

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
)

const (
	// From version 3, OffsetForLeaderEpoch takes no more than the right to describe the topic.
	apiEpochEnd     = 23
	epochEndVersion = 3
)

var errEpochAhead = errors.New("it was read under a later leader than the cluster knows of")

// probe asks whether the leader of the given epoch still has everything below read.
type probe struct {
	read        conn.Position
	leaderEpoch int32
}

// Verdict answers a probe.
type Verdict struct {
	Intact conn.Position // how much of what was read the log still holds, at most
	exact  bool          // the logs are known to be the same up to there
	Err    error
}

// validate asks one leader. Where the broker cannot tell, the log counts as intact.
func validate(ctx context.Context, c *conn.Cluster, addr string, probes map[conn.TopicPartition]probe) (map[conn.TopicPartition]Verdict, error) {
	verdicts, asked := map[conn.TopicPartition]Verdict{}, map[conn.TopicPartition]probe{}
	for tp, p := range probes {
		verdicts[tp] = Verdict{Intact: p.read, exact: true}
		if p.leaderEpoch != conn.NoEpoch && c.Config.Version.IsAtLeast(sarama.V2_3_0_0) {
			asked[tp] = p
		}
	}
	if len(asked) == 0 {
		return verdicts, nil
	}
	ends, err := conn.Send(ctx, c, addr, func(b *sarama.Broker, asked map[conn.TopicPartition]probe) (*epochEnds, error) {
		return askEpochEnds(c, b, asked)
	}, asked)
	if err != nil {
		return nil, fmt.Errorf("compare the log with what was read: %w", err)
	}
	for tp, p := range asked {
		if end, ok := ends.found[tp]; ok {
			verdicts[tp] = p.judge(end)
		} else if ends.found != nil {
			verdicts[tp] = Verdict{Err: sarama.ErrIncompleteResponse}
		}
	}
	return verdicts, nil
}

// ValidateOne is validate for a caller that has just described the topic.
func ValidateOne(ctx context.Context, c *conn.Cluster, at conn.TopicPartition, read conn.Position) Verdict {
	led := c.Leader(at)
	verdicts, err := validate(ctx, c, led.Addr, map[conn.TopicPartition]probe{at: {read, led.Epoch}})
	if err != nil {
		return Verdict{Err: err}
	}
	return verdicts[at]
}

// epoch is the one whose end to ask for. That of the leader's own is the log's end.
func (p probe) epoch() int32 {
	if p.read.Epoch == conn.NoEpoch {
		return p.leaderEpoch
	}
	return p.read.Epoch
}

func (p probe) judge(end epochEnd) Verdict {
	switch err := conn.CodeError(sarama.KError(end.Code)); {
	case conn.IsAny(err, sarama.ErrUnsupportedVersion, sarama.ErrUnsupportedForMessageFormat, sarama.ErrClusterAuthorizationFailed):
		return Verdict{Intact: p.read, exact: true}
	case err != nil:
		return Verdict{Err: err}
	case p.read.Epoch > p.leaderEpoch:
		return Verdict{Err: errEpochAhead}
	case end.Offset < 0: // a log in a format without epochs
		return Verdict{Intact: p.read, exact: true}
	case end.Offset >= p.read.Offset:
		return Verdict{Intact: conn.Position{Offset: p.read.Offset, Epoch: p.epoch()}, exact: true}
	default:
		return Verdict{Intact: conn.Position{Offset: end.Offset, Epoch: end.Epoch}, exact: p.epoch() < p.leaderEpoch}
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
	found map[conn.TopicPartition]epochEnd // nil if the broker lacks the request
}

// askEpochEnds makes an OffsetForLeaderEpoch request.
func askEpochEnds(c *conn.Cluster, b *sarama.Broker, probes map[conn.TopicPartition]probe) (*epochEnds, error) {
	if c.Config.ApiVersionsRequest { // which also lets sarama renew its login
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
		byTopic[tp.Topic] = append(byTopic[tp.Topic], tp.Partition)
	}
	const consumer = int32(-1) // in place of a replica's ID
	body := conn.AppendFields(nil, consumer, int32(len(byTopic)))
	for topic, partitions := range byTopic {
		body = conn.AppendFields(conn.AppendString(body, topic), int32(len(partitions)))
		for _, partition := range partitions {
			p := probes[conn.TopicPartition{Topic: topic, Partition: partition}]
			body = conn.AppendFields(body, partition, p.leaderEpoch, p.epoch())
		}
	}
	socket, err := c.TapOf(b)
	if err != nil {
		return nil, err
	}
	response, err := socket.Exchange(apiEpochEnd, epochEndVersion, c.Config.ClientID, body)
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
	ends := &epochEnds{found: map[conn.TopicPartition]epochEnd{}}
	var head struct{ ThrottleMillis, Topics int32 }
	var nameBytes uint16
	for read(&head); head.Topics > 0 && read(&nameBytes); head.Topics-- {
		topic := make([]byte, nameBytes)
		read(topic)
		var partitions int32
		var end epochEnd
		for read(&partitions); partitions > 0 && read(&end); partitions-- {
			ends.found[conn.TopicPartition{Topic: string(topic), Partition: end.Partition}] = end
		}
	}
	return ends, err
}
