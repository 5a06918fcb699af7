// Package topology names, creates, checks and watches topics.
package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/lanebus/lanebus/transports"
	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
)

const (
	settingPolicy         = "cleanup.policy"
	settingRetention      = "retention.ms"
	settingRetentionBytes = "retention.bytes"
	settingRecordBytes    = "max.message.bytes"
)

// TopicSpec is a topic that should exist.
type TopicSpec struct {
	Name   string
	Config transports.TopicConfig

	// Source is set in a subscription's side topics, for dead letters and
	// redrives, to the topic that it reads.
	Source string

	// CreateOnly accepts a topic that exists with other settings.
	CreateOnly bool

	// Brief asks that a new topic keep its records for minutes only.
	Brief bool

	// Existing never creates it.
	Existing bool
}

// DeadLetterSpec is the topic of a subscription's dead letters.
func DeadLetterSpec(sub transports.Subscription) TopicSpec { return sideSpec(sub.DeadLetters(), sub) }

// RedriveSpec is the topic of its redrives.
func RedriveSpec(sub transports.Subscription) TopicSpec { return sideSpec(RedriveTopic(sub), sub) }

func sideSpec(name string, sub transports.Subscription) TopicSpec {
	return TopicSpec{Name: name, Source: sub.Topic, Config: transports.TopicConfig{Partitions: 1, Retention: transports.KeepForever}}
}

// RedriveTopic has one reader, which may therefore erase what it has handled. Groups
// can share a subscription's name, and a GroupID may be too long or odd for a topic.
func RedriveTopic(sub transports.Subscription) string {
	name := sub.Name + "." + sub.Topic
	if sub.Group() != name {
		name += fmt.Sprintf(".%08x", crc32.ChecksumIEEE([]byte(sub.Group())))
	}
	return name + transports.RedriveSuffix
}

func isSideTopic(name string) bool {
	return strings.HasSuffix(name, transports.DeadLetterSuffix) || strings.HasSuffix(name, transports.RedriveSuffix)
}

// CheckSupported refuses the settings of another broker.
func CheckSupported(config transports.TopicConfig, queue string) error {
	if config.Exchange != "" || queue != "" {
		return fmt.Errorf("%w: an Exchange or a Queue exists only on RabbitMQ: %w", transports.ErrInvalid, errors.ErrUnsupported)
	}
	return nil
}

// Declarer creates topics and checks them against their declarations.
type Declarer struct {
	Cluster   *conn.Cluster
	NoDeclare bool // it creates none, and reads no settings
	Replicas  int  // 0 means the default
}

// DeclareTopic creates a topic if it is missing. With ErrMismatch it returns the layout too.
func (d *Declarer) DeclareTopic(ctx context.Context, spec TopicSpec) (*conn.Layout, error) {
	if err := CheckSupported(spec.Config, ""); err != nil {
		return nil, err
	}
	layouts, err := d.Ensure(ctx, spec)
	if err != nil {
		return nil, err
	}
	// A side topic that an operator has adjusted must still take dead letters.
	if spec.Source != "" {
		return layouts[0], nil
	}
	return layouts[0], d.verify(ctx, layouts[0], spec.Config)
}

// Ensure creates the topics that are missing, and returns all their layouts.
func (d *Declarer) Ensure(ctx context.Context, specs ...TopicSpec) ([]*conn.Layout, error) {
	names := make([]string, len(specs))
	for i, spec := range specs {
		names[i] = spec.Name
	}
	return conn.Retry(ctx, func() ([]*conn.Layout, error) {
		layouts, err := d.Cluster.Describe(ctx, names...)
		if err != nil {
			return nil, err
		}
		var missing []TopicSpec
		for i, l := range layouts {
			switch {
			case l.Missing() && d.NoDeclare:
				return nil, fmt.Errorf("%w, and declare is false: create it with `lanebus declare`", l.Err)
			case l.Missing() && !specs[i].Existing:
				missing = append(missing, specs[i])
			case l.Err != nil:
				return nil, l.Err
			}
		}
		if len(missing) == 0 {
			return layouts, nil
		}
		return nil, cmp.Or(d.create(ctx, missing), fmt.Errorf("new topic %q: %w", missing[0].Name, sarama.ErrLeaderNotAvailable))
	})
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

func milliseconds(d time.Duration) string {
	if d == transports.KeepForever {
		return "-1"
	}
	return strconv.FormatInt(d.Milliseconds(), 10)
}

func settings(ctx context.Context, c *conn.Cluster, topic string) (map[string]string, error) {
	return readSettings(conn.AskAny(ctx, c, (*sarama.Broker).DescribeConfigs, sarama.DescribeConfigsRequest{Version: 2, Resources: []*sarama.ConfigResource{{
		Type: sarama.TopicResource, Name: topic,
		ConfigNames: []string{settingPolicy, settingRetention, settingRetentionBytes, settingRecordBytes},
	}}}))
}

// BrokerSetting reads one of a broker's settings, which takes a right on the cluster.
func BrokerSetting(ctx context.Context, c *conn.Cluster, b *sarama.Broker, name string) (string, error) {
	found, err := readSettings(conn.Send(ctx, c, b.Addr(), (*sarama.Broker).DescribeConfigs, &sarama.DescribeConfigsRequest{Version: 2, Resources: []*sarama.ConfigResource{{
		Type: sarama.BrokerResource, Name: strconv.Itoa(int(b.ID())), ConfigNames: []string{name},
	}}}))
	return found[name], err
}

func readSettings(res *sarama.DescribeConfigsResponse, err error) (map[string]string, error) {
	if err != nil {
		return nil, err
	}
	found := map[string]string{}
	for _, resource := range res.Resources {
		if err := conn.CodeError(sarama.KError(resource.ErrorCode)); err != nil {
			return nil, fmt.Errorf("read the settings of topic %q: %w", resource.Name, err)
		}
		for _, entry := range resource.Configs {
			found[entry.Name] = entry.Value
		}
	}
	return found, nil
}

// verify reports each way in which a topic differs from its declaration.
func (d *Declarer) verify(ctx context.Context, l *conn.Layout, config transports.TopicConfig) error {
	var differences []string
	if config.Partitions != 0 && config.Partitions != len(l.Leaders) {
		differences = append(differences, fmt.Sprintf("Partitions is %d, but it has %d", config.Partitions, len(l.Leaders)))
	}
	if !d.NoDeclare && (config.Retention != 0 || config.RetentionBytes != 0 || config.Compact) {
		found, err := conn.Retry(ctx, func() (map[string]string, error) { return settings(ctx, d.Cluster, l.Name) })
		if err != nil {
			return err
		}
		differences = append(differences, settingDifferences(config, found)...)
	}
	if len(differences) > 0 {
		return fmt.Errorf("topic %q: %w: %s", l.Name, transports.ErrMismatch, strings.Join(differences, "; "))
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

// SideChannel is the number by which the bus knows a partition of the redrive topic.
func SideChannel(partition int32) int { return -1 - int(partition) }
