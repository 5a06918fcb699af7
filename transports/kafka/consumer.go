package kafka

import (
	"sync"
	"time"

	"github.com/IBM/sarama"
)

// consumer runs the subscriptions of one transport, and keeps what outlives their sessions.
type consumer struct {
	cluster        *cluster
	declarer       *declarer
	source         *source
	sessionTimeout time.Duration

	// topicIDs holds the ID that each topic had when a group last read it here.
	topicIDs    sync.Map // groupTopic to sarama.Uuid
	lastCommits lastCommits
}

type groupTopic struct{ group, topic string }

// lastCommits holds what this process last committed, for when the broker has
// forgotten it: a group expires or can be deleted while its members are cut off.
type lastCommits struct{ byPartition sync.Map }

type groupPartition struct {
	group string
	at    topicPartition
}

type lastCommit struct {
	commit
	topicID sarama.Uuid
}

func (l *lastCommits) remember(group string, at topicPartition, topicID sarama.Uuid, c commit) {
	l.byPartition.Store(groupPartition{group, at}, lastCommit{c, topicID})
}

func (l *lastCommits) recall(group string, at topicPartition, topicID sarama.Uuid) (commit, bool) {
	found, _ := l.byPartition.Load(groupPartition{group, at})
	last, ok := found.(lastCommit)
	return last.commit, ok && last.topicID == topicID && topicID != sarama.Uuid{}
}
