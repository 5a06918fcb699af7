package proxy

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A frame is its size, then for a request the API key, the version and the
// correlation ID, and for a reply that ID alone.
const (
	sizeBytes     = 4
	requestHeader = sizeBytes + 8
	replyHeader   = sizeBytes + 4
	maxFrame      = 256 << 20
)

// kafkaFrames forwards whole frames, and points the broker addresses in replies
// at the proxy. Those that a produce or fetch reply may add after a change of
// leader stay as they are: sarama does not use them.
func (p *Proxy) kafkaFrames(client, server net.Conn) (requests, replies source) {
	var expected sync.Map // correlation ID -> an empty kmsg.Response
	requests = func() ([]byte, error) {
		frame, err := p.nextAllowed(client)
		if err != nil || len(frame) < requestHeader {
			return frame, err
		}
		header := kbin.Reader{Src: frame[sizeBytes:]}
		key, version, id := kmsg.Key(header.Int16()), header.Int16(), header.Int32()
		if key == kmsg.Metadata || key == kmsg.FindCoordinator || key == kmsg.DescribeCluster || key == kmsg.ApiVersions && p.policy.Load() != nil {
			reply := key.Response()
			reply.SetVersion(version)
			expected.Store(id, reply)
		}
		return frame, nil
	}
	replies = func() ([]byte, error) {
		frame, err := readFrame(server)
		if err != nil || len(frame) < replyHeader {
			return frame, err
		}
		if reply, ok := expected.LoadAndDelete(int32(binary.BigEndian.Uint32(frame[sizeBytes:]))); ok {
			return p.rewrite(frame, reply.(kmsg.Response))
		}
		return frame, nil
	}
	return requests, replies
}

func readFrame(from io.Reader) ([]byte, error) {
	var prefix [sizeBytes]byte
	if _, err := io.ReadFull(from, prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size > maxFrame {
		return nil, errors.New("proxy: not a Kafka frame")
	}
	frame := make([]byte, sizeBytes+size)
	copy(frame, prefix[:])
	_, err := io.ReadFull(from, frame[sizeBytes:])
	return frame, err
}

func (p *Proxy) rewrite(frame []byte, reply kmsg.Response) ([]byte, error) {
	body := kbin.Reader{Src: frame[replyHeader:]}
	if hasHeaderTags(reply) {
		kmsg.SkipTags(&body)
	}
	if err := reply.ReadFrom(body.Src); err != nil {
		return nil, err
	}
	var errs []error
	redirect := func(host *string, port *int32) {
		if *port <= 0 {
			return // an error's placeholder
		}
		front, err := p.frontOf(net.JoinHostPort(*host, strconv.Itoa(int(*port))))
		if err == nil {
			*host, *port = front.IP.String(), int32(front.Port)
		}
		errs = append(errs, err)
	}
	switch reply := reply.(type) {
	case *kmsg.ApiVersionsResponse:
		reply.ApiKeys = slices.DeleteFunc(reply.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
			return slices.Contains(p.policy.Load().Lacks, kmsg.Key(api.ApiKey))
		})
	case *kmsg.MetadataResponse:
		for i := range reply.Brokers {
			redirect(&reply.Brokers[i].Host, &reply.Brokers[i].Port)
		}
	case *kmsg.DescribeClusterResponse:
		for i := range reply.Brokers {
			redirect(&reply.Brokers[i].Host, &reply.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		redirect(&reply.Host, &reply.Port)
		for i := range reply.Coordinators {
			redirect(&reply.Coordinators[i].Host, &reply.Coordinators[i].Port)
		}
	}
	header := len(frame) - len(body.Src)
	rewritten := reply.AppendTo(frame[:header:header])
	binary.BigEndian.PutUint32(rewritten, uint32(len(rewritten)-sizeBytes))
	return rewritten, errors.Join(errs...)
}
