package testenv_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/transports"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNamesAreUniqueAndValid(t *testing.T) {
	t.Run("with spaces/and ünïcode", func(t *testing.T) {
		first, second := testenv.Name(t), testenv.Name(t)
		if first == second {
			t.Errorf("got %q twice", first)
		}
		if err := (transports.Subscription{Name: first, Topic: second}).CheckNames(); err != nil {
			t.Error(err)
		}
	})
}

func TestADatabaseEndsWithItsTest(t *testing.T) {
	kept := testenv.Postgres(t)
	var dropped string
	t.Run("user", func(t *testing.T) {
		dropped = testenv.Postgres(t)
		if err := servers.PingPostgres(t.Context(), dropped); err != nil {
			t.Fatal(err)
		}
	})
	if servers.PingPostgres(t.Context(), dropped) == nil {
		t.Error("the subtest's database is still there")
	}
	if err := servers.PingPostgres(t.Context(), kept); err != nil {
		t.Error(err)
	}
}

func TestAVirtualHostEndsWithItsTest(t *testing.T) {
	kept := testenv.RabbitMQ(t)
	var deleted string
	t.Run("user", func(t *testing.T) {
		deleted = testenv.RabbitMQ(t)
		if again := testenv.RabbitMQ(t); again != deleted {
			t.Error("one test got two URLs")
		}
		if err := servers.PingRabbitMQ(deleted); err != nil {
			t.Fatal(err)
		}
	})
	// Without a management API all tests share the given virtual host.
	if deleted != kept && servers.PingRabbitMQ(deleted) == nil {
		t.Error("the subtest's virtual host is still there")
	}
	if err := servers.PingRabbitMQ(kept); err != nil {
		t.Error(err)
	}
}

func TestKafkaTopicsEndWithTheirTest(t *testing.T) {
	var url, topic string
	exists := func() (found bool) {
		err := servers.WithKafka(url, func(client *kgo.Client) error {
			listed, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), client)
			found = err == nil && slices.ContainsFunc(listed.Topics, func(x kmsg.MetadataResponseTopic) bool { return *x.Topic == topic })
			return err
		})
		if err != nil {
			t.Error(err)
		}
		return found
	}
	becomes := func(want bool) func() error {
		return func() error {
			if exists() != want {
				return errors.New("not yet")
			}
			return nil
		}
	}
	t.Run("user", func(t *testing.T) {
		url, topic = testenv.Kafka(t), "billing."+testenv.Name(t)+".dlq"
		err := servers.WithKafka(url, func(client *kgo.Client) error {
			request := kmsg.NewPtrCreateTopicsRequest()
			request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 1, ReplicationFactor: -1}}
			created, err := request.RequestWith(t.Context(), client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(created.Topics[0].ErrorCode)
		})
		if err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, "the topic to appear", becomes(true))
	})
	if url == "" {
		t.Skip("the subtest was left out")
	}
	testenv.Eventually(t, "the topic to go", becomes(false))
}
