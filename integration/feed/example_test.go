package feed_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/dbtest"
	"github.com/lanebus/lanebus/integration/internal/testenv"
)

const eventStoreOutput = `sales:      686 events for 200 orders, of which 220 become public
payments:   180 due for 865000 cents, 20 void: ok
repeated:   the feed started over; 220 repeats recognised, 0 run again: ok
reordered:  every command twice and backwards; 180 due for 865000 cents: ok
projection: 4 segments; 180 checked out for 865000 cents: ok
rebuilt:    dropped and made again from the store; 200 rows, compared with 200 before: ok
`

func TestEventStoreExampleRunsAgainAndAgain(t *testing.T) {
	t.Parallel()
	runTwice := func(t *testing.T, busURL, databaseURL string) {
		for range 2 {
			command := exec.CommandContext(t.Context(), testenv.Build(t, "./examples/eventstore"))
			command.Env, command.Stderr = append(os.Environ(), "BUS_URL="+busURL, "DATABASE_URL="+databaseURL), t.Output()
			if output, err := command.Output(); err != nil || string(output) != eventStoreOutput {
				t.Fatalf("%v:\n%s", err, output)
			}
		}
	}
	t.Run("memory", func(t *testing.T) { runTwice(t, "", "") })
	testenv.EachBroker(t, func(t *testing.T, b testenv.Broker) {
		db := dbtest.New(t, dbtest.Pgx)
		runTwice(t, b.URL, db.URL)
		db.Want(t, 0, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'")
	})
}
