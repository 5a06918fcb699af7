package interop_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

// javaTool runs one of Kafka's own tools, and returns the lines that it prints.
func javaTool(t *testing.T, url, class, input string, args ...string) []string {
	t.Helper()
	servers.NeedKafkaTools(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*waitTimeout)
	defer cancel()
	command := servers.KafkaTool(ctx, "org.apache.kafka.tools."+class, append([]string{"--bootstrap-server", servers.KafkaHosts(url)}, args...)...)
	command.Stdin = strings.NewReader(input)
	output, err := servers.Output(command)
	must(t, err)
	return strings.Split(output, "\n")
}

func TestJavaClientsAndOursExchangeMessagesOnTheSamePartitions(t *testing.T) {
	t.Parallel()
	url := testenv.Kafka(t)
	b := open(t, url)
	topic := bus.Topic[[]byte]{Name: testenv.Name(t), Partitions: 12}
	const keys = 1000
	fromJava := make(chan handler.Message[[]byte], keys)
	must(t, topic.Subscribe(t.Context(), b, "ours", func(_ context.Context, m handler.Message[[]byte]) error {
		if m.Headers["from"] == "java" {
			fromJava <- m
		}
		return nil
	}, nil))
	run(t, b)

	var (
		lines strings.Builder
		ours  []handler.Message[[]byte]
	)
	for n := range keys {
		key := strings.Repeat("x", n%7) + strconv.Itoa(n) // every length modulo 4, which murmur2 treats apart
		fmt.Fprintf(&lines, "from:java\t%s\tvalue-%s\n", key, key)
		ours = append(ours, handler.Message[[]byte]{Meta: handler.Meta{Key: key, Headers: map[string]string{"from": "lanebus"}}, Data: []byte("value-" + key)})
	}
	must(t, topic.PublishMessages(t.Context(), b, ours...))
	javaTool(t, url, "ConsoleProducer", lines.String(), "--topic", topic.Name,
		"--reader-property", "parse.key=true", "--reader-property", "parse.headers=true")

	weRead := map[string]bool{}
	for range keys {
		m := receive(t, fromJava)
		weRead[m.Key] = string(m.Data) == "value-"+m.Key && m.ID == "" && !m.Time.IsZero()
	}
	places := map[string]map[string]string{"java": {}, "lanebus": {}} // sender, key, partition
	for _, line := range javaTool(t, url, "consumer.ConsoleConsumer", "", "--topic", topic.Name, "--group", testenv.Name(t),
		"--from-beginning", "--max-messages", strconv.Itoa(2*keys), "--formatter-property", "print.partition=true",
		"--formatter-property", "print.headers=true", "--formatter-property", "print.key=true") {
		fields := strings.Split(line, "\t") // partition, headers, key, value
		for sender, place := range places {
			if len(fields) == 4 && strings.Contains(fields[1], "from:"+sender) && fields[3] == "value-"+fields[2] {
				place[fields[2]] = fields[0]
			}
		}
	}
	used := map[string]bool{}
	for _, m := range ours {
		java, lanebus := places["java"][m.Key], places["lanebus"][m.Key]
		if java == "" || java != lanebus || !weRead[m.Key] {
			t.Fatalf("key %s: Java's is in %q and ours in %q; we read Java's whole: %v", m.Key, java, lanebus, weRead[m.Key])
		}
		used[java] = true
	}
	if len(used) != topic.Partitions {
		t.Fatalf("the keys are in %d partitions, want %d", len(used), topic.Partitions)
	}
}

func TestKafkaConsumerGroupsShowsOurLag(t *testing.T) {
	t.Parallel()
	url := testenv.Kafka(t)
	b := open(t, url)
	topic := bus.Topic[int]{Name: testenv.Name(t), Partitions: 1, Key: func(int) string { return "one" }}
	stuck := make(chan struct{}, 1)
	must(t, topic.Subscribe(t.Context(), b, "ours", func(_ context.Context, m handler.Message[int]) error {
		if m.Data < 30 {
			return nil
		}
		stuck <- struct{}{}
		return handler.RetryAfter(10*waitTimeout, nil)
	}, nil))
	for n := range 42 {
		must(t, topic.Publish(t.Context(), b, n))
	}
	run(t, b)
	receive(t, stuck)

	group := "ours." + topic.Name
	testenv.Eventually(t, "the lag", func() error {
		table := javaTool(t, url, "consumer.group.ConsumerGroupCommand", "", "--describe", "--group", group)
		for _, line := range table {
			// The group, topic, partition, offset, end, lag, member, host and client.
			if row := strings.Fields(line); len(row) == 9 && slices.Equal(row[:6], []string{group, topic.Name, "0", "30", "42", "12"}) && strings.HasPrefix(row[8], "lanebus") {
				return nil
			}
		}
		return fmt.Errorf("the tool prints %q", table)
	})
}
