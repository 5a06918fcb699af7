package proxy

import (
	"encoding/binary"
	"errors"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// KafkaPolicy makes a plain broker refuse what a hosted service refuses.
type KafkaPolicy struct {
	// MaxRequestBytes, if set, closes the connection that carries a larger request.
	MaxRequestBytes int

	// Lacks are not advertised, and ClosesOn are. Either closes the connection.
	Lacks, ClosesOn []kmsg.Key

	// Answer sees every other request. If it returns a response, the broker does not.
	Answer func(kmsg.Request) kmsg.Response
}

// Enforce applies the policy to every later request.
func (p *Proxy) Enforce(policy KafkaPolicy) { p.policy.Store(&policy) }

// nextAllowed returns the next request to forward. Answering out of turn is safe
// only with a client that has one request open on a connection.
func (p *Proxy) nextAllowed(client net.Conn) ([]byte, error) {
	for {
		frame, err := readFrame(client)
		policy := p.policy.Load()
		if err != nil || policy == nil || len(frame) < requestHeader {
			return frame, err
		}
		body := kbin.Reader{Src: frame[sizeBytes:]}
		key, version, id := kmsg.Key(body.Int16()), body.Int16(), body.Int32()
		if policy.MaxRequestBytes > 0 && len(frame) > policy.MaxRequestBytes || slices.Contains(policy.Lacks, key) || slices.Contains(policy.ClosesOn, key) {
			return nil, errors.New("proxy: the policy refuses the request")
		}
		request := key.Request()
		if policy.Answer == nil || request == nil {
			return frame, nil
		}
		body.NullableString() // the client ID
		if request.SetVersion(version); request.IsFlexible() {
			kmsg.SkipTags(&body)
		}
		if err := request.ReadFrom(body.Src); err != nil {
			return nil, err
		}
		reply := policy.Answer(request)
		if reply == nil {
			return frame, nil
		}
		reply.SetVersion(version)
		out := kbin.AppendInt32(make([]byte, sizeBytes), id)
		if hasHeaderTags(reply) {
			out = append(out, 0)
		}
		out = reply.AppendTo(out)
		binary.BigEndian.PutUint32(out, uint32(len(out)-sizeBytes))
		if _, err := client.Write(out); err != nil {
			return nil, err
		}
	}
}

// hasHeaderTags allows for ApiVersions, whose reply any client must be able to read.
func hasHeaderTags(reply kmsg.Response) bool {
	return reply.IsFlexible() && reply.Key() != kmsg.ApiVersions.Int16()
}
