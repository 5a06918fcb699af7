package config_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/bus/config"
	"github.com/lanebus/lanebus/handler"
	_ "github.com/lanebus/lanebus/transports/memory"
)

func TestTheEnvironmentOverridesTheFileAndBothTheProgram(t *testing.T) {
	c := parse(t, "url: amqp://file\nsource: /file\n"+billing("listener_count: 2", "ttl: 0", "unordered: false", "start: latest"),
		"BUS_URL=kafka://env", "BUS_SOURCE=", "BUS_ORDERS__BILLING__LISTENER_COUNT=3", "BUS_USER_SIGNED_UP__MAIL_V2__RETRY_DELAY=2s")
	opts := c.Options(&bus.Options{Source: "/program", DrainTimeout: time.Minute, Configure: func(_, _ string, o *bus.SubscribeOptions) {
		o.ListenerCount, o.Window = 1, 7
	}})
	equal(t, []string{c.URL, opts.Source, opts.DrainTimeout.String()}, []string{"kafka://env", "/file", "1m0s"})

	sub := bus.SubscribeOptions{TTL: time.Hour, Unordered: true, Timeout: time.Second, StartTime: time.Now()}
	opts.Configure("orders", "billing", &sub)
	equal(t, sub, bus.SubscribeOptions{ListenerCount: 3, Window: 7, Timeout: time.Second, Start: bus.Latest})
	equal(t, optionsOf(c, "user.signed-up", "mail-v2").Retry.Delay, 2*time.Second)
	equal(t, optionsOf(c, "orders", "other"), bus.SubscribeOptions{})
	equal(t, c.Settings()[2], config.Setting{
		Name: "topics.orders.subscriptions.billing.listener_count", Value: "3", Origin: "BUS_ORDERS__BILLING__LISTENER_COUNT",
	})
}

func TestListenerCountReachesTheRunningBus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := parse(t, billing("listener_count: 3"), "BUS_URL=memory://").Open(t.Context(), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		orders := bus.Topic[int]{Name: "orders"}
		slow := func(context.Context, handler.Message[int]) error { time.Sleep(time.Second); return nil }
		equal(t, orders.Subscribe(t.Context(), b, "billing", slow, &bus.SubscribeOptions{ListenerCount: 1}), nil)
		equal(t, orders.Publish(t.Context(), b, 1, 2, 3, 4, 5), nil)
		go func() { _ = b.Run(t.Context()) }()
		time.Sleep(time.Second / 2)
		equal(t, b.Stats()[0].Running, 3)
	})
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestSettingsThatReachNoSubscriptionAreNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := parse(t, billing("ttl: 1s"), "BUS_ORDER__BILLINGS__TTL=1s")
		log := make(logLines, 1)
		c.Options(&bus.Options{Logger: slog.New(slog.NewTextHandler(log, nil))}).Configure("orders", "billings", new(bus.SubscribeOptions))

		equal(t, fmt.Sprint(c.CheckUsed()), "config: bus.yaml:4:4: the program has no subscription billing of orders; did you mean billings of orders?\n"+
			"config: BUS_ORDER__BILLINGS__TTL: the program has no subscription BUS_ORDER__BILLINGS; did you mean BUS_ORDERS__BILLINGS?")
		if line := <-log; !strings.Contains(line, "WARN") || !strings.Contains(line, "bus.yaml:4:4") {
			t.Errorf("logged %s", line)
		}

		optionsOf(c, "orders", "billing")
		optionsOf(c, "order", "billings")
		equal(t, c.CheckUsed(), nil)
	})
}

func TestOpenNeedsAURL(t *testing.T) {
	if _, err := parse(t, "").Open(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "BUS_URL") {
		t.Errorf("got %v", err)
	}
}
