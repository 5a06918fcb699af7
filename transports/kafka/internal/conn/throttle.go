package conn

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

// A broker answers a client that is over a quota at once, says for how long it is
// throttled, and reads nothing from that connection meanwhile (KIP-219). So the
// pool does not lend the connection until then, and the client holds back the kind
// of request that was throttled, and no other.

// maxControlPause is the most that a request without records is held back. It is
// also the longest throttle that a request quota gives by default.
const maxControlPause = time.Second

// Traffic is one kind of request to one broker.
type Traffic struct {
	addr string
	kind reflect.Type
}

// carriesRecords reports whether a byte quota applies, whose throttle has no bound.
func (t Traffic) carriesRecords() bool {
	return t.kind == reflect.TypeFor[*sarama.ProduceRequest]() || t.kind == reflect.TypeFor[*sarama.FetchRequest]()
}

// ProduceTraffic is what a broker's produce quota holds back.
func ProduceTraffic(addr string) Traffic {
	return Traffic{addr, reflect.TypeFor[*sarama.ProduceRequest]()}
}

// throttleOf reads a response's throttle time, for which sarama exports no interface.
func throttleOf(res any) time.Duration {
	switch res := res.(type) {
	case *sarama.ProduceResponse:
		return res.ThrottleTime
	case *sarama.FetchResponse:
		return res.ThrottleTime
	}
	value := reflect.Indirect(reflect.ValueOf(res))
	if value.Kind() != reflect.Struct {
		return 0
	}
	for _, name := range [...]string{"ThrottleTime", "ThrottleTimeMs"} {
		switch field := value.FieldByName(name); field.Kind() { //nolint:exhaustive // sarama uses these two
		case reflect.Int64:
			return time.Duration(field.Int())
		case reflect.Int32:
			return time.Duration(field.Int()) * time.Millisecond
		}
	}
	return 0
}

// throttled returns how much longer the traffic is to be held back.
func (p *pool) throttled(t Traffic) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	until, ok := p.throttles[t]
	if !ok {
		return 0
	}
	left := time.Until(until)
	if left <= 0 {
		delete(p.throttles, t)
	}
	return max(left, 0)
}

// throttle records what a response on c said.
func (p *pool) throttle(t Traffic, c *conn, pause time.Duration) {
	now := time.Now()
	c.muted = now.Add(pause)
	p.mu.Lock()
	if c.muted.After(p.throttles[t]) {
		p.throttles[t] = c.muted
	}
	warn := pause >= maxControlPause && now.Sub(p.warned) > time.Minute
	if warn {
		p.warned = now
	}
	p.mu.Unlock()
	if warn {
		p.Log.Warn("kafka: this client is over a quota, and the broker holds it back",
			"broker", t.addr, "client", p.Config.ClientID, "request", t.kind.String(), "for", pause)
	}
}

// AwaitQuota holds a request back while its kind is throttled.
func (p *pool) AwaitQuota(ctx context.Context, t Traffic) error {
	pause := p.throttled(t)
	if pause == 0 {
		return nil
	}
	if !t.carriesRecords() { // a heartbeat or a commit must go out in time, if need be on a new connection
		pause = min(pause, maxControlPause)
		if deadline, ok := ctx.Deadline(); ok {
			pause = min(pause, time.Until(deadline)/3)
		}
	}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-p.Life.Done():
		return transports.ErrClosed
	case <-ctx.Done():
		return ContextError(ctx, p.OverQuota(t))
	}
}

// OverQuota explains a wait, if the traffic is throttled.
func (p *pool) OverQuota(t Traffic) error {
	left := p.throttled(t)
	if left == 0 {
		return nil
	}
	return fmt.Errorf("%s: client %q is over its quota for another %v", t.addr, p.Config.ClientID, left.Round(time.Millisecond))
}
