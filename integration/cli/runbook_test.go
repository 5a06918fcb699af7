package cli_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/integration/internal/testenv"
	"github.com/lanebus/lanebus/outbox/sqloutbox"
)

func TestScheduledMessagesReachEachBrokerAfterARestart(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		ctx, address := t.Context(), testenv.Postgres(t)
		open := func() (*sql.DB, *sqloutbox.Outbox) {
			db, err := sql.Open("pgx", address)
			must(t, err)
			t.Cleanup(func() { _ = db.Close() })
			box, err := sqloutbox.New(ctx, db, &sqloutbox.Options{Logger: slog.New(slog.DiscardHandler)})
			must(t, err)
			return db, box
		}
		s.declare("billing")
		db, box := open()
		tx, err := db.BeginTx(ctx, nil)
		must(t, err)
		write := func(to bus.Publisher, id string) {
			must(t, bus.Topic[[]byte]{Name: s.topic}.PublishMessages(ctx, to, message{Meta: handler.Meta{ID: id, Key: "ann"}, Data: []byte(id)}))
		}
		due := time.Now().Add(time.Second)
		write(box.Tx(tx).After(time.Hour), "tomorrow")
		write(box.Tx(tx).At(due.Add(-time.Millisecond)), "cancelled")
		write(box.Tx(tx).At(due), "due")
		write(box.Tx(tx), "now")
		must(t, tx.Commit())
		_, err = box.Cancel(ctx, "cancelled")
		must(t, errors.Join(err, db.Close()))

		_, box = open()
		billing := s.join("billing", func(m message) error {
			if m.ID == "due" && time.Now().Before(due) {
				t.Error("it came early")
			}
			return nil
		})
		var relay sync.WaitGroup
		relay.Go(func() { _ = box.Relay(ctx, billing.Bus) })
		t.Cleanup(relay.Wait)
		got := billing.await(2)
		equal(t, []string{got[0].ID, got[1].ID}, []string{"now", "due"})
		equal(t, objects[outboxStatus](s.shell, "outbox", "status", "--database", address)[0].Scheduled, 1)
	})
}

func TestATombstoneReachesOnlyTheSubscriptionsThatAskForIt(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		layout := "topics: {" + s.topic + ": {compact: true, retention: forever, subscriptions: {billing: {}, table: {}}}}"
		s.ok("declare", "--config", writeFile(t, "lanebus.yaml", layout))
		b, came := s.openBus(), make(chan message, 1)
		topic := bus.Topic[[]byte]{Name: s.topic, Compact: true}
		must(t, topic.Subscribe(t.Context(), b, "table", func(_ context.Context, m message) error {
			came <- m
			return nil
		}, &bus.SubscribeOptions{Tombstones: true}))
		var running sync.WaitGroup
		running.Go(func() { _ = b.Run(t.Context()) })
		t.Cleanup(running.Wait)

		must(t, topic.Delete(t.Context(), b, "ann"))
		m := <-came
		equal(t, []any{m.Key, m.Tombstone}, []any{"ann", true})
		billing := s.join("billing", nil)
		s.with(`{"k":"ann"}`).ok("publish", s.topic, "--key-field", "k")
		equal(t, string(billing.await(1)[0].Data), `{"k":"ann"}`)
	})
}

func TestCuttingTheHeadOfAKafkaTopicErasesIt(t *testing.T) {
	s := kafkaSite(t)
	servers.NeedKafkaTools(t)
	s.ok("declare", s.topic, "billing", "--partitions", "1")
	s.with("\"secret\"\n\"public\"").ok("publish", s.topic)
	cut := writeFile(t, "cut.json", fmt.Sprintf(`{"version":1,"partitions":[{"topic":%q,"partition":0,"offset":1}]}`, s.topic))
	_, err := servers.Output(servers.KafkaTool(t.Context(), "org.apache.kafka.tools.DeleteRecordsCommand",
		"--bootstrap-server", servers.KafkaHosts(s.URL), "--offset-json-file", cut))
	must(t, err)
	equal(t, strings.HasSuffix(s.ok("tail", s.topic, "--from", "earliest", "-n", "1"), "\"public\"\n"), true)
	equal(t, s.lag("billing").Waiting, 1)
}
