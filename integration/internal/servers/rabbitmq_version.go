package servers

import (
	"fmt"
	"os"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// askRabbitMQVersion returns the version that the node at url reports.
func askRabbitMQVersion(url string) (string, error) {
	conn, err := amqp.DialConfig(url, amqp.Config{Dial: amqp.DefaultDial(probeLimit)})
	if err != nil {
		return "", err
	}
	version, _ := conn.Properties["version"].(string)
	return version, conn.Close()
}

// CheckRabbitMQ reports whether a node answers, and is of the version that was asked for, if one was.
func CheckRabbitMQ(url string) error {
	got, err := askRabbitMQVersion(url)
	if want := os.Getenv(RabbitMQVersionVariable); err == nil && want != "" && got != want {
		return fmt.Errorf("servers: %s is %s, and the broker is %s", RabbitMQVersionVariable, want, got)
	}
	return err
}

// RabbitMQAtLeast reports whether the node at url is of a version, such as "4.3" or "4.2.6", or a later one.
func RabbitMQAtLeast(t testing.TB, url, version string) bool {
	t.Helper()
	got, err := askRabbitMQVersion(url)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Compare(versionNumbers(got), versionNumbers(version)) >= 0
}

func versionNumbers(version string) []int {
	numbers := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &numbers[0], &numbers[1], &numbers[2]) // what is missing is 0
	return numbers
}
