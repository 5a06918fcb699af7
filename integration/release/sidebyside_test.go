package release_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/checker"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

func TestRunsBesideTheRelease(t *testing.T) {
	t.Parallel()
	testenv.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		t.Parallel()
		const program = "./integration/release/service"
		released, current := version{"released", testenv.BuildReleased(t, program)}, version{"current", testenv.Build(t, program)}
		for _, order := range [][2]version{{released, current}, {current, released}} {
			t.Run(order[0].name+" first", func(t *testing.T) {
				t.Parallel()
				deployAndRollBack(newDeployment(t, broker), order[0], order[1])
			})
		}
	})
}

// deployAndRollBack takes a service under load from one version, which creates
// its tables, topics and queues, to another and back, one process at a time.
func deployAndRollBack(d *deployment, from, to version) {
	a := d.start(from)
	d.awaitWork(a)
	refunds := d.deadLetter(a)

	b := d.start(to)
	d.awaitWork(a, b)
	d.redrive(b, refunds)
	a.stop()
	d.awaitWork(b)
	d.awaitSkippedRepeats(b)
	refunds = d.deadLetter(b)

	c := d.start(from)
	d.awaitWork(b, c)
	d.redrive(c, refunds)
	d.wantCleanHandOvers()
	b.Kill()
	d.awaitWork(c)

	c.ask("quiet")
	d.awaitSkippedRepeats(c)
	d.awaitAllEffects()
	c.stop()
	d.verify()
}

// awaitWork waits until each process has done a part of every shared job, from now on.
func (d *deployment) awaitWork(processes ...*process) {
	d.t.Helper()
	since := d.db.Int(d.t, "SELECT coalesce(max(id), 0) FROM effects")
	await := func(what, condition string) {
		d.t.Helper()
		d.await(what, fmt.Sprintf("SELECT EXISTS (SELECT FROM effects e LEFT JOIN events USING (key, seq) WHERE e.id > %d AND %s)", since, condition))
	}
	for _, p := range processes {
		for _, stream := range []string{"orders", "ledger", "totals"} {
			if d.releaseTakesAll && stream != "totals" && len(processes) > 1 && !strings.HasPrefix(p.name, "released") {
				continue
			}
			await(p.name+" to handle "+stream, fmt.Sprintf("stream = '%s' AND handler = '%s'", stream, p.name))
		}
		for _, writer := range processes {
			await(p.name+" to relay a row of "+writer.name, fmt.Sprintf("stream = 'orders' AND sender = '%s' AND writer = '%s'", p.name, writer.name))
		}
	}
	if p := processes[0]; len(processes) == 1 { // a feed has one publisher at a time
		await(p.name+" to publish the feed", fmt.Sprintf("stream = 'ledger' AND sender = '%s'", p.name))
	}
}

// deadLetter makes the only running process give up on some refunds, and returns how many.
func (d *deployment) deadLetter(p *process) int {
	d.t.Helper()
	const refunds = 8
	for i := range refunds {
		key := fmt.Sprintf("%s-refund-%d", p.name, i)
		d.db.Exec(d.t, fmt.Sprintf("INSERT INTO blocked VALUES ('%s')", key))
		p.ask("refund " + key)
		d.refunds = append(d.refunds, checker.Message{Key: key, Seq: 1})
	}
	d.awaitDeadLetters(p, refunds)
	return refunds
}

func (d *deployment) awaitDeadLetters(p *process, want int) {
	d.t.Helper()
	testenv.Eventually(d.t, fmt.Sprintf("%s to list %d dead letters", p.name, want), func() error {
		if got := p.ask("dead"); got != want {
			return fmt.Errorf("it lists %d", got)
		}
		return nil
	})
}

// redrive has p send back the other version's dead letters. An exact count shows
// that p also honours the other's record of earlier redrives.
func (d *deployment) redrive(p *process, want int) {
	d.t.Helper()
	d.awaitDeadLetters(p, want)
	d.db.Exec(d.t, "DELETE FROM blocked")
	if got := p.ask("redrive"); got != want {
		d.t.Fatalf("%s redrove %d dead letters, want %d", p.name, got, want)
	}
	d.await("the redriven refunds", fmt.Sprintf("SELECT count(*) >= %d FROM effects WHERE stream = 'refunds'", len(d.refunds)))
}

// awaitSkippedRepeats has the only running process send every order again. It
// must know them all by their inbox records, whichever version wrote those.
func (d *deployment) awaitSkippedRepeats(p *process) {
	d.t.Helper()
	handled := d.db.Int(d.t, `SELECT count(*) FROM events v WHERE
		(SELECT count(DISTINCT stream) FROM effects e WHERE (e.key, e.seq) = (v.key, v.seq) AND stream IN ('orders', 'ledger')) = 2`)
	p.ask("repeat")
	for _, stream := range []string{"orders", "ledger"} {
		d.await(fmt.Sprintf("%s to skip %d repeats of %s", p.name, handled, stream),
			fmt.Sprintf("SELECT count(DISTINCT id) >= %d FROM repeats WHERE stream = '%s' AND handler = '%s'", handled, stream, p.name))
	}
}

// wantCleanHandOvers is for the time before the kill, while messages are still under way.
func (d *deployment) wantCleanHandOvers() {
	d.t.Helper()
	for _, stream := range streams {
		for _, v := range d.history(stream).Check(checker.Rules{Clean: true}).Violations {
			if v.Fault == checker.Overlap || v.Fault == checker.HandledTwice {
				d.t.Fatalf("%s, with no crash: %s", stream, v)
			}
		}
	}
}

func (d *deployment) awaitAllEffects() {
	d.t.Helper()
	for _, stream := range streams {
		testenv.Eventually(d.t, "the rest of "+stream, func() error { return d.history(stream).Check(checker.Rules{Effects: true}).Err() })
	}
}

func (d *deployment) verify() {
	d.t.Helper()
	for _, stream := range streams {
		report := d.history(stream).Verify(d.t, checker.Rules{Effects: true})
		d.t.Logf("%s: %d sent, %d applied", stream, report.Sent, report.Applied)
	}
}
