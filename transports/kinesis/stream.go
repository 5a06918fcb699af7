package kinesis

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/lanebus/lanebus/transports"
)

const (
	maxStreamName = 128
	minRetention  = 24 * time.Hour
	maxRetention  = 365 * 24 * time.Hour

	// clockError is the most by which [stream.now] may differ from the service's clock.
	clockError = 3 * time.Second
	// maxDescribes bounds the tries for a reply that is quick enough to tell the time by.
	maxDescribes = 3

	creationTimeout = 3 * time.Minute
)

func streamName(topic string) string {
	if len(topic) <= maxStreamName {
		return topic
	}
	sum := sha256.Sum256([]byte(topic))
	return fmt.Sprintf("%s-%x", topic[:maxStreamName-17], sum[:8])
}

// stream is a topic's stream, as it was described.
type stream struct {
	client      *kinesis.Client
	topic, name string
	created     time.Time
	retention   time.Duration
	skew        time.Duration
	doubt       time.Duration // by how much slow replies may have set the skew too low
	summary     *types.StreamDescriptionSummary
}

// now is the time by the service's clock, which stamps the records.
func (s *stream) now() time.Time { return time.Now().Add(s.skew) }

func (t *transport) describe(ctx context.Context, topic string) (*stream, error) {
	s := &stream{client: t.kinesis, topic: topic, name: streamName(topic)}
	for range maxDescribes {
		asked := time.Now()
		out, err := t.kinesis.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: &s.name})
		if err != nil {
			return nil, s.failed(err)
		}
		s.summary, s.skew, s.doubt = cmp.Or(out.StreamDescriptionSummary, &types.StreamDescriptionSummary{}), 0, 0
		// The reply's date is in whole seconds, so it corrects only a clock that is plainly wrong.
		if date, ok := awsmiddleware.GetServerTime(out.ResultMetadata); ok && time.Until(date).Abs() > clockError-time.Second {
			s.skew = time.Until(date)
		}
		// A slow reply looks like a clock that is ahead, and a recent start time would then pass for a future one.
		if s.skew >= 0 || time.Since(asked) < time.Second {
			break
		}
		s.doubt = time.Since(asked) + time.Second
	}
	s.created = aws.ToTime(s.summary.StreamCreationTimestamp)
	s.retention = retentionIn(s.summary)
	t.pinged.Store(&s.name)
	return s, nil
}

// hasDropped says that the stream is still this one, and no longer keeps what arrived at a time.
func (s *stream) hasDropped(ctx context.Context, arrived time.Time) bool {
	out, err := s.client.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: &s.name})
	if err != nil || out.StreamDescriptionSummary == nil {
		return false
	}
	current := out.StreamDescriptionSummary
	return aws.ToTime(current.StreamCreationTimestamp).Equal(s.created) && s.now().Sub(arrived) > retentionIn(current)
}

func retentionIn(summary *types.StreamDescriptionSummary) time.Duration {
	return time.Duration(aws.ToInt32(summary.RetentionPeriodHours)) * time.Hour
}

func (s *stream) failed(err error) error {
	if hasCode(err, codeMissing) {
		return fmt.Errorf("stream %s: %w: %w", s.name, transports.ErrNotFound, err)
	}
	return fmt.Errorf("stream %s: %w", s.name, err)
}

// checkConfig refuses what a stream cannot be.
func checkConfig(c transports.TopicConfig) error {
	for _, setting := range []struct {
		given bool
		why   string
	}{
		{c.Exchange != "", "Exchange: Kinesis has none"},
		{c.Compact, "Compact: Kinesis does not compact"},
		{c.RetentionBytes != 0, "RetentionBytes: Kinesis drops records by age alone"},
		{c.Partitioner != transports.Murmur2, "Partitioner: Kinesis picks the shard itself"},
		{c.Retention < 0 || c.Retention > maxRetention, "Retention: Kinesis keeps records for at most 365 days"},
	} {
		if setting.given {
			return fmt.Errorf("%w: field %s", errors.ErrUnsupported, setting.why)
		}
	}
	return nil
}

// retentionOf rounds up to what a stream can have.
func retentionOf(c transports.TopicConfig) time.Duration {
	return max(minRetention, (c.Retention + time.Hour - 1).Truncate(time.Hour))
}

// ensureStream creates a missing stream, and waits until it can be used.
func (t *transport) ensureStream(ctx context.Context, topic string, c transports.TopicConfig) (*stream, error) {
	if err := checkConfig(c); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, creationTimeout)
	defer cancel()
	for tries := 0; ; tries++ {
		s, err := t.describe(ctx, topic)
		switch {
		case errors.Is(err, transports.ErrNotFound) && !t.settings.NoDeclare:
			err = t.createStream(ctx, topic, c)
		case err != nil:
		case s.summary.RecordDistributionStrategy == types.RecordDistributionStrategyAuto:
			return nil, s.failed(fmt.Errorf("%w: its record distribution is AUTO, which ignores keys", transports.ErrMismatch))
		case s.summary.StreamStatus == types.StreamStatusCreating || s.summary.StreamStatus == types.StreamStatusDeleting:
		case s.retention == minRetention && retentionOf(c) > minRetention && !t.settings.NoDeclare:
			// A stream is born with a day, so whoever comes next finishes a creation that was cut short.
			_, err = t.kinesis.IncreaseStreamRetentionPeriod(ctx, &kinesis.IncreaseStreamRetentionPeriodInput{
				StreamName: &s.name, RetentionPeriodHours: new(int32(retentionOf(c).Hours())),
			})
		default:
			return s, nil
		}
		if err != nil && !hasCode(err, codeInUse) {
			return nil, err
		}
		if tries > 0 && !retryBackoff.Wait(ctx, tries) {
			return nil, fmt.Errorf("wait for stream %s to be active: %w", streamName(topic), context.Cause(ctx))
		}
	}
}

func (t *transport) createStream(ctx context.Context, topic string, c transports.TopicConfig) error {
	in := &kinesis.CreateStreamInput{StreamName: new(streamName(topic)), StreamModeDetails: &types.StreamModeDetails{StreamMode: types.StreamModeOnDemand}}
	if c.Partitions > 0 {
		in.StreamModeDetails.StreamMode, in.ShardCount = types.StreamModeProvisioned, new(int32(c.Partitions)) //nolint:gosec // at most 10,000
	}
	if _, err := t.kinesis.CreateStream(ctx, in); err != nil {
		return fmt.Errorf("create stream %s: %w", *in.StreamName, err)
	}
	return nil
}

// match compares the stream with a declaration. Once a stream has been resharded, or
// if it scales by itself, the number of its shards is not the declaration's to say.
func (s *stream) match(ctx context.Context, c transports.TopicConfig) error {
	if c.Retention != 0 && retentionOf(c) != s.retention {
		return s.failed(fmt.Errorf("%w: it keeps records for %v, and Retention asks for %v", transports.ErrMismatch, s.retention, retentionOf(c)))
	}
	open, mode := int(aws.ToInt32(s.summary.OpenShardCount)), s.summary.StreamModeDetails
	if c.Partitions == 0 || c.Partitions == open || mode != nil && mode.StreamMode == types.StreamModeOnDemand {
		return nil
	}
	shards, err := s.shards(ctx)
	if err != nil || slices.ContainsFunc(shards, func(sh shard) bool { return len(sh.parents) > 0 }) {
		return err
	}
	return s.failed(fmt.Errorf("%w: it has %d shards, and Partitions is %d", transports.ErrMismatch, open, c.Partitions))
}

// shard is one of a stream's, open or closed.
type shard struct {
	id        string
	partition int // the number in the ID
	parents   []string
	low, high string // its range of [hashKey], inclusive
}

// shards lists all that have not expired, parents before their children.
func (s *stream) shards(ctx context.Context) (shards []shard, err error) {
	for in := (&kinesis.ListShardsInput{StreamName: &s.name}); in != nil; {
		out, err := s.client.ListShards(ctx, in)
		if err != nil {
			return nil, s.failed(err)
		}
		for _, listed := range out.Shards {
			sh, err := readShard(listed)
			if err != nil {
				return nil, s.failed(err)
			}
			shards = append(shards, sh)
		}
		if in = nil; out.NextToken != nil {
			in = &kinesis.ListShardsInput{NextToken: out.NextToken} // a name beside the token is refused
		}
	}
	slices.SortFunc(shards, func(a, b shard) int { return a.partition - b.partition })
	return shards, nil
}

func readShard(listed types.Shard) (sh shard, err error) {
	sh.id = aws.ToString(listed.ShardId)
	sh.partition, err = strconv.Atoi(strings.TrimPrefix(sh.id, "shardId-"))
	keys := cmp.Or(listed.HashKeyRange, &types.HashKeyRange{})
	low, lowOK := new(big.Int).SetString(aws.ToString(keys.StartingHashKey), 10)
	high, highOK := new(big.Int).SetString(aws.ToString(keys.EndingHashKey), 10)
	if err != nil || !lowOK || !highOK {
		return sh, fmt.Errorf("shard %q has no number or no range of hash keys", sh.id)
	}
	if sh.low, sh.high = fmt.Sprintf("%032x", low), fmt.Sprintf("%032x", high); high.BitLen() > 128 {
		sh.high = strings.Repeat("f", 32)
	}
	for _, parent := range [...]*string{listed.ParentShardId, listed.AdjacentParentShardId} {
		if parent != nil {
			sh.parents = append(sh.parents, *parent)
		}
	}
	return sh, nil
}
