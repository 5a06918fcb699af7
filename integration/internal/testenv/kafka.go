package testenv

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

// sweeps holds the names to remove from Kafka when each running test ends.
var sweeps = struct {
	sync.Mutex
	kafkaUsed bool
	names     map[string][]string // by test name
}{names: map[string][]string{}}

// Kafka returns the broker's URL. Tests share it, so topics and groups need a [Name].
func Kafka(t testing.TB) string {
	t.Helper()
	server := serverURL(t, "KAFKA_URL")
	sweeps.Lock()
	sweeps.kafkaUsed = true
	sweeps.Unlock()
	// Clean-ups run in reverse, so this one follows those of the test's clients.
	sweepLater(t)
	return server
}

// sweepLater gives names to the outermost running test that already sweeps, as
// its clients may outlive t.
func sweepLater(t testing.TB, names ...string) {
	sweeps.Lock()
	defer sweeps.Unlock()
	path := strings.Split(t.Name(), "/")
	for depth := range path {
		owner := strings.Join(path[:depth+1], "/")
		if held, ok := sweeps.names[owner]; ok {
			sweeps.names[owner] = append(held, names...)
			return
		}
	}
	sweeps.names[t.Name()] = names
	t.Cleanup(func() {
		sweeps.Lock()
		held, kafkaUsed := sweeps.names[t.Name()], sweeps.kafkaUsed
		delete(sweeps.names, t.Name())
		sweeps.Unlock()
		if !kafkaUsed || len(held) == 0 {
			return
		}
		if err := sweep(os.Getenv("KAFKA_URL"), held); err != nil {
			t.Logf("delete Kafka topics and groups: %v", err)
		}
	})
}

func sweep(server string, names []string) error {
	ctx, cancel := housekeeping()
	defer cancel()
	ours := func(candidate string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(candidate, name) })
	}
	return servers.WithKafka(server, func(client *kgo.Client) error {
		return errors.Join(deleteGroups(ctx, client, ours), deleteTopics(ctx, client, ours))
	})
}

func deleteGroups(ctx context.Context, client *kgo.Client, ours func(string) bool) error {
	listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, client)
	if err != nil {
		return err
	}
	request := kmsg.NewPtrDeleteGroupsRequest()
	for _, group := range listed.Groups {
		if ours(group.Group) {
			request.Groups = append(request.Groups, group.Group)
		}
	}
	if len(request.Groups) > 0 {
		_, err = request.RequestWith(ctx, client)
	}
	return err
}

func deleteTopics(ctx context.Context, client *kgo.Client, ours func(string) bool) error {
	listed, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	if err != nil {
		return err
	}
	request := kmsg.NewPtrDeleteTopicsRequest()
	for _, topic := range listed.Topics {
		if topic.Topic != nil && ours(*topic.Topic) {
			request.TopicNames = append(request.TopicNames, *topic.Topic)
			request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: topic.Topic})
		}
	}
	if len(request.Topics) > 0 {
		_, err = request.RequestWith(ctx, client)
	}
	return err
}
