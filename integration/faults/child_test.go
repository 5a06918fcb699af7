package faults_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanebus/lanebus/bus"
	"github.com/lanebus/lanebus/handler"
	"github.com/lanebus/lanebus/idempotency"
	"github.com/lanebus/lanebus/idempotency/pgxinbox"
	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/servers"
	"github.com/lanebus/lanebus/store/pgxstore"
)

const childVariable = "LANEBUS_FAULTS_CHILD"

// part is what a child process plays: a member that handles everything, except
// that it holds one message until its context ends.
type part struct {
	URL, Topic, Member, Record string
	Hold                       message

	// Database, if set, takes each message's effect.
	Database string

	// Parking, if set, is the database that it parks in. Fatal ends the process.
	Parking string
	Fatal   message
}

func playChild(encoded string) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	var p part
	check(json.Unmarshal([]byte(encoded), &p))
	ctx := context.Background()
	record, err := os.OpenFile(p.Record, os.O_WRONLY|os.O_APPEND, 0)
	check(err)
	b, err := bus.Open(ctx, p.URL, nil)
	check(err)

	var held atomic.Bool
	var h handler.Func[message] = func(ctx context.Context, m handler.Message[message]) error {
		if m.Data == p.Fatal {
			os.Exit(1)
		}
		if m.Data != p.Hold || held.Swap(true) {
			return nil
		}
		fmt.Println("holding")
		<-ctx.Done()
		fmt.Println("cancelled")
		return nil
	}
	if p.Database != "" {
		pool, err := pgxpool.New(ctx, p.Database)
		check(err)
		h, err = withEffect(ctx, pool, h)
		check(err)
	}
	var opts bus.SubscribeOptions
	if p.Parking != "" {
		pool, err := pgxpool.New(ctx, p.Parking)
		check(err)
		opts.Parking, err = pgxstore.New(ctx, pool, nil)
		check(err)
	}
	check(topicNamed(p.Topic, 0).Subscribe(ctx, b, "sub", recorded(checker.ToFile(record), p.Member, h), &opts))
	check(b.Run(ctx))
}

// withEffect writes a row and then calls h, in the inbox's transaction.
func withEffect(ctx context.Context, pool *pgxpool.Pool, h handler.Func[message]) (handler.Func[message], error) {
	inbox, err := pgxinbox.New(ctx, pool, nil)
	if err != nil {
		return nil, err
	}
	return idempotency.Transactional(inbox, func(ctx context.Context, tx pgx.Tx, m handler.Message[message]) error {
		if _, err := tx.Exec(ctx, "INSERT INTO effects (key, seq) VALUES ($1, $2)", m.Data.Key, m.Data.Seq); err != nil {
			return err
		}
		return h(ctx, m)
	}, nil), nil
}

type child struct {
	*servers.Process
	stage *stage
	says  *bufio.Scanner
}

func (s *stage) spawn(p part) *child {
	s.Helper()
	p.URL, p.Topic, p.Member = s.broker.Impatient(s.broker.URL), s.topic.Name, s.newMemberName()
	p.Record = filepath.Join(s.TempDir(), "record")
	s.must(os.WriteFile(p.Record, nil, 0o600))
	s.records = append(s.records, p.Record)
	encoded, err := json.Marshal(p)
	s.must(err)
	out, in, err := os.Pipe()
	s.must(err)
	defer in.Close()
	deadline, _ := s.ctx.Deadline()
	s.must(out.SetReadDeadline(deadline))

	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), childVariable+"="+string(encoded)), in, in
	process, err := servers.Spawn(cmd)
	s.must(err)
	s.Cleanup(func() {
		process.Kill()
		_ = out.Close() // only read from
	})
	return &child{Process: process, stage: s, says: bufio.NewScanner(out)}
}

func (c *child) await(word string) {
	c.stage.Helper()
	for c.says.Scan() {
		if strings.TrimSpace(c.says.Text()) == word {
			return
		}
		c.stage.Log("child:", c.says.Text())
	}
	c.stage.Fatalf("the child never said %q: %v", word, c.says.Err())
}
