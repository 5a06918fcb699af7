package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
)

const (
	settingPolicy         = "cleanup.policy"
	settingRetention      = "retention.ms"
	settingRetentionBytes = "retention.bytes"
	settingRecordBytes    = "max.message.bytes"

	defaultReplicas = 3

	// A dead letter is its source's record and more, and is stored uncompressed.
	sideRecordBytes  = 8 << 20
	sideRecordMargin = 1 << 20

	// eraseWithin bounds how long a busy topic keeps deleted data on disk. By
	// Kafka's defaults it may never be compacted away.
	eraseWithin = 24 * time.Hour
)

// topicSpec is a topic that should exist.
type topicSpec struct {
	name   string
	config transports.TopicConfig

	// source is set in a subscription's side topics, for dead letters and
	// redrives, to the topic that it reads.
	source string
}

func deadLetterSpec(sub transports.Subscription) topicSpec { return sideSpec(sub.DeadLetters(), sub) }
func redriveSpec(sub transports.Subscription) topicSpec    { return sideSpec(redriveTopic(sub), sub) }

func sideSpec(name string, sub transports.Subscription) topicSpec {
	return topicSpec{name: name, source: sub.Topic, config: transports.TopicConfig{Partitions: 1, Retention: transports.KeepForever}}
}

// redriveTopic has one reader, which may therefore erase what it has handled. Groups
// can share a subscription's name, and a GroupID may be too long or odd for a topic.
func redriveTopic(sub transports.Subscription) string {
	name := sub.Name + "." + sub.Topic
	if sub.Group() != name {
		name += fmt.Sprintf(".%08x", crc32.ChecksumIEEE([]byte(sub.Group())))
	}
	return name + transports.RedriveSuffix
}

func isSideTopic(name string) bool {
	return strings.HasSuffix(name, transports.DeadLetterSuffix) || strings.HasSuffix(name, transports.RedriveSuffix)
}

func checkSupported(config transports.TopicConfig, queue string) error {
	if config.Exchange != "" || queue != "" {
		return fmt.Errorf("%w: an Exchange or a Queue exists only on RabbitMQ: %w", transports.ErrInvalid, errors.ErrUnsupported)
	}
	return nil
}

// ensure creates the topics that are missing, and returns all their layouts.
func (t *Transport) ensure(ctx context.Context, specs ...topicSpec) ([]*layout, error) {
	names := make([]string, len(specs))
	for i, spec := range specs {
		names[i] = spec.name
	}
	return retry(ctx, func() ([]*layout, error) {
		layouts, err := t.cluster.describe(ctx, names...)
		if err != nil {
			return nil, err
		}
		var missing []topicSpec
		for i, l := range layouts {
			switch {
			case l.missing() && t.opts.NoDeclare:
				return nil, fmt.Errorf("%w, and declare is false: create it with `lanebus declare`", l.err)
			case l.missing():
				missing = append(missing, specs[i])
			case l.err != nil:
				return nil, l.err
			}
		}
		if len(missing) == 0 {
			return layouts, nil
		}
		return nil, cmp.Or(t.create(ctx, missing), fmt.Errorf("new topic %q: %w", missing[0].name, sarama.ErrLeaderNotAvailable))
	})
}

func (t *Transport) create(ctx context.Context, specs []topicSpec) error {
	c := t.cluster
	c.mu.Lock()
	controller, replicas := c.controller, cmp.Or(t.opts.Replicas, min(max(c.mostBrokers, 1), defaultReplicas))
	c.mu.Unlock()

	req := &sarama.CreateTopicsRequest{Version: 3, Timeout: brokerTimeout, TopicDetails: map[string]*sarama.TopicDetail{}}
	for _, spec := range specs {
		settings := declaredSettings(spec.config)
		if spec.config.Compact && c.config.Version.IsAtLeast(sarama.V2_3_0_0) {
			settings["max.compaction.lag.ms"] = milliseconds(eraseWithin)
		}
		if replicas >= defaultReplicas {
			settings["min.insync.replicas"] = "2"
		}
		partitions := cmp.Or(spec.config.Partitions, transports.DefaultPartitions)
		if isSideTopic(spec.name) { // also when someone subscribes to it before its owner has made it
			partitions = 1
			maps.Copy(settings, t.sideSettings(ctx, spec.source))
		}
		detail := &sarama.TopicDetail{NumPartitions: int32(partitions), ReplicationFactor: int16(replicas), ConfigEntries: map[string]*string{}}
		for name, value := range settings {
			detail.ConfigEntries[name] = &value
		}
		req.TopicDetails[spec.name] = detail
	}
	res, err := send(ctx, c.pool, controller, (*sarama.Broker).CreateTopics, req)
	if err != nil {
		return fmt.Errorf("create topic %q: %w", specs[0].name, err)
	}
	for name, outcome := range res.TopicErrors {
		switch outcome.Err {
		case sarama.ErrNoError:
			t.opts.Logger.Debug("kafka: created a topic", "topic", name, "replicas", replicas)
		case sarama.ErrTopicAlreadyExists:
		default:
			err = cmp.Or(err, fmt.Errorf("create topic %q: %w", name, explained(outcome.Err, outcome.ErrMsg)))
		}
	}
	return err
}

func declaredSettings(config transports.TopicConfig) map[string]string {
	settings := map[string]string{settingPolicy: "delete"}
	if config.Compact {
		settings[settingPolicy], settings[settingRetention] = "compact", milliseconds(transports.KeepForever)
		if config.Retention > 0 || config.RetentionBytes > 0 {
			settings[settingPolicy] = "compact,delete"
		}
	}
	if config.Retention != 0 {
		settings[settingRetention] = milliseconds(config.Retention)
	}
	if config.RetentionBytes != 0 {
		settings[settingRetentionBytes] = strconv.FormatInt(config.RetentionBytes, 10)
	}
	return settings
}

func (t *Transport) sideSettings(ctx context.Context, source string) map[string]string {
	recordBytes := sideRecordBytes
	if source != "" {
		// A source that is missing or may not be described has the usual limit.
		found, _ := t.cluster.settings(ctx, source)
		limit, _ := strconv.Atoi(found[settingRecordBytes])
		recordBytes = max(recordBytes, min(limit, 1<<30)+sideRecordMargin)
	}
	return map[string]string{
		settingRetention: "-1", settingRetentionBytes: "-1",
		settingRecordBytes: strconv.Itoa(recordBytes), "segment.ms": milliseconds(eraseWithin),
	}
}

func milliseconds(d time.Duration) string {
	if d == transports.KeepForever {
		return "-1"
	}
	return strconv.FormatInt(d.Milliseconds(), 10)
}

func (c *cluster) settings(ctx context.Context, topic string) (map[string]string, error) {
	res, err := askAny(ctx, c, (*sarama.Broker).DescribeConfigs, sarama.DescribeConfigsRequest{Version: 2, Resources: []*sarama.ConfigResource{{
		Type: sarama.TopicResource, Name: topic,
		ConfigNames: []string{settingPolicy, settingRetention, settingRetentionBytes, settingRecordBytes},
	}}})
	if err != nil {
		return nil, err
	}
	found := map[string]string{}
	for _, resource := range res.Resources {
		if err := codeError(sarama.KError(resource.ErrorCode)); err != nil {
			return nil, fmt.Errorf("read the settings of topic %q: %w", topic, err)
		}
		for _, entry := range resource.Configs {
			found[entry.Name] = entry.Value
		}
	}
	return found, nil
}

// verify reports each way in which a topic differs from its declaration.
func (t *Transport) verify(ctx context.Context, l *layout, config transports.TopicConfig) error {
	var differences []string
	if config.Partitions != 0 && config.Partitions != len(l.leaders) {
		differences = append(differences, fmt.Sprintf("Partitions is %d, but it has %d", config.Partitions, len(l.leaders)))
	}
	if !t.opts.NoDeclare && (config.Retention != 0 || config.RetentionBytes != 0 || config.Compact) {
		found, err := retry(ctx, func() (map[string]string, error) { return t.cluster.settings(ctx, l.name) })
		if err != nil {
			return err
		}
		differences = append(differences, settingDifferences(config, found)...)
	}
	if len(differences) > 0 {
		return fmt.Errorf("topic %q: %w: %s", l.name, transports.ErrMismatch, strings.Join(differences, "; "))
	}
	return nil
}

func settingDifferences(config transports.TopicConfig, found map[string]string) []string {
	var differences []string
	differs := func(field string, declared any, setting string) {
		differences = append(differences, fmt.Sprintf("%s is %v, but its %s is %s", field, declared, setting, found[setting]))
	}
	policies := strings.Split(strings.ReplaceAll(found[settingPolicy], " ", ""), ",")
	deletes, want := slices.Contains(policies, "delete"), declaredSettings(config)
	if config.Compact && !slices.Contains(policies, "compact") {
		differs("Compact", true, settingPolicy)
	}
	switch {
	case config.Retention == transports.KeepForever && deletes && found[settingRetention] != want[settingRetention]:
		differs("Retention", "KeepForever", settingRetention)
	case config.Retention > 0 && !deletes:
		differs("Retention", config.Retention, settingPolicy)
	case config.Retention > 0 && found[settingRetention] != want[settingRetention]:
		differs("Retention", config.Retention, settingRetention)
	}
	switch {
	case config.RetentionBytes > 0 && !deletes:
		differs("RetentionBytes", config.RetentionBytes, settingPolicy)
	case config.RetentionBytes > 0 && found[settingRetentionBytes] != want[settingRetentionBytes]:
		differs("RetentionBytes", config.RetentionBytes, settingRetentionBytes)
	}
	return differences
}
