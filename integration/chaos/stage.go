package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/lanebus/lanebus/bus/admin"
	"github.com/lanebus/lanebus/integration/internal/proxy"
	"github.com/lanebus/lanebus/integration/internal/servers"
)

const (
	relayCount    = 2
	consumerCount = 3

	recordsDir = "records"
	logName    = "log"
)

// The stage is everything that faults act on.
type stage struct {
	dir    string
	log    *os.File // the workers' output and the faults, in one timeline
	logger *slog.Logger
	abort  context.CancelCauseFunc

	brokers, database          *servers.Cluster
	relays, consumers          []*worker
	brokerLinks, databaseLinks []link
	databaseKind               string
	writersURL                 string
	customersURL               string // the shop's writers also call over the broker
	resizeURL                  string // empty on Kafka
	kafkaURL                   string // empty on RabbitMQ
	runsShop                   bool   // its processes are the consumers, and relay too
	watchers                   sync.WaitGroup
}

// A link is the network between one process and one server.
type link struct {
	name string
	*proxy.Proxy
}

// build leaves what it started for close, also after an error.
func (st *stage) build(ctx context.Context, s settings) (err error) {
	if err := os.Mkdir(filepath.Join(st.dir, recordsDir), 0o755); err != nil {
		return err
	}
	if st.log, err = os.OpenFile(filepath.Join(st.dir, logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err != nil {
		return err
	}
	st.logger = slog.New(slog.NewTextHandler(st.log, nil))
	if st.database, err = databaseKinds[st.databaseKind].start(ctx, nil); err != nil {
		return err
	}
	busURL, err := st.startBroker(ctx, s)
	if err != nil {
		return err
	}
	if st.writersURL, err = connect(&st.databaseLinks, "the writers", st.database.URL); err != nil {
		return err
	}
	if st.runsShop = s.shop; s.shop {
		return st.buildShop(busURL)
	}
	if st.relays, err = st.newWorkers(relayRole, relayCount, busURL); err != nil {
		return err
	}
	st.consumers, err = st.newWorkers(consumerRole, consumerCount, busURL)
	for i, w := range st.consumers {
		w.batches = i == 0
		if s.parking {
			w.role = parkingRole
		}
	}
	return err
}

func (st *stage) startBroker(ctx context.Context, s settings) (url string, err error) {
	options := &servers.Options{Nodes: s.nodes}
	if s.broker == "kafka" {
		kafka, err := servers.StartKafka(ctx, options)
		if err != nil {
			return "", err
		}
		st.brokers, st.kafkaURL = kafka.Cluster, kafka.URL
		return fmt.Sprintf("%s?session_timeout=%v", kafka.URL, sessionTimeout), nil
	}
	rabbitMQ, err := servers.StartRabbitMQ(ctx, options)
	if err != nil {
		return "", err
	}
	st.brokers = rabbitMQ.Cluster
	st.resizeURL = fmt.Sprintf("%s?heartbeat=%v", rabbitMQ.URL, (sessionTimeout / 2).Seconds())
	return st.resizeURL, nil
}

func (st *stage) newWorkers(role string, count int, busURL string) (workers []*worker, err error) {
	for i := range count {
		w := &worker{name: fmt.Sprintf("%s-%d", role, i), role: role, stage: st}
		if w.busURL, err = connect(&st.brokerLinks, w.name, busURL); err != nil {
			return nil, err
		}
		if w.databaseURL, err = connect(&st.databaseLinks, w.name, st.database.URL); err != nil {
			return nil, err
		}
		workers = append(workers, w)
	}
	return workers, nil
}

// connect adds a link to a server and returns the URL that leads over it.
func connect(links *[]link, name, url string) (string, error) {
	p, err := proxy.Start(url)
	if err != nil {
		return "", err
	}
	*links = append(*links, link{name, p})
	return p.URL, nil
}

func (st *stage) workers() []*worker { return slices.Concat(st.relays, st.consumers) }

// relayers are the workers that relay the outbox.
func (st *stage) relayers() []*worker {
	if st.runsShop {
		return st.consumers
	}
	return st.relays
}

// pickSubscription picks what an operator pauses or resizes.
func (st *stage) pickSubscription(random *rand.Rand) admin.Subscription {
	if st.runsShop {
		return pick(random, shopSubscriptions)
	}
	return admin.Subscription{Topic: payments.Name, Name: subscription}
}

// close copies the servers' logs beside the workers', and ends everything.
func (st *stage) close() {
	for _, w := range st.workers() {
		w.Kill()
	}
	st.watchers.Wait()
	for _, l := range slices.Concat(st.brokerLinks, st.databaseLinks) {
		l.Close()
	}
	for _, cluster := range []*servers.Cluster{st.brokers, st.database} {
		if cluster == nil {
			continue
		}
		for _, node := range cluster.Nodes {
			_ = os.WriteFile(filepath.Join(st.dir, node.Name+".log"), []byte(node.Log()), 0o644)
		}
		cluster.Close()
	}
	st.log.Close()
}
