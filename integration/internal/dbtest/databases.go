package dbtest

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/lanebus/lanebus/integration/internal/testenv"
)

// parallelTests is how many tests of a package run at once, unless -parallel says
// otherwise. They mostly wait, so it is above the number of cores. Four such
// packages stay within the server's 400 connections.
const parallelTests = "6"

// idle has the databases that tests have finished with. Emptying one is far
// cheaper than dropping it, which forces a checkpoint, and copying a template.
var idle chan string

// Suite is a package's tests. Its Run gives them databases that are used again, and drops those at the end.
type Suite struct{ *testing.M }

// Run is [testing.M.Run].
func (s Suite) Run() int {
	_ = flag.Set("test.parallel", parallelTests) // the command line is parsed later, and wins
	idle = make(chan string, 64)
	code := s.M.Run()
	for len(idle) > 0 {
		drop(<-idle)
	}
	return code
}

// PostgresURL names an empty database that no other test is using.
func PostgresURL(t testing.TB) string {
	t.Helper()
	server := os.Getenv("POSTGRES_URL")
	address, err := url.Parse(server)
	if idle == nil || server == "" || err != nil {
		return testenv.Postgres(t)
	}
	var name string
	select {
	case name = <-idle:
	default:
		name = "test_" + strings.ToLower(rand.Text())
		Must(t, execute(server, "CREATE DATABASE "+name+" TEMPLATE template0"))
	}
	address.Path = "/" + name
	t.Cleanup(func() {
		if !t.Failed() && len(idle) < cap(idle)/2 && execute(address.String(), emptyDatabase) == nil {
			idle <- name
		} else {
			drop(name)
		}
	})
	return address.String()
}

const emptyDatabase = `DO $$ DECLARE name text; BEGIN
	PERFORM pg_terminate_backend(pid, 60000) FROM pg_stat_activity
		WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend';
	FOR name IN SELECT extname FROM pg_extension WHERE extname <> 'plpgsql' LOOP
		EXECUTE format('DROP EXTENSION IF EXISTS %I CASCADE', name);
	END LOOP;
	FOR name IN SELECT fdwname FROM pg_foreign_data_wrapper LOOP
		EXECUTE format('DROP FOREIGN DATA WRAPPER %I CASCADE', name);
	END LOOP;
	FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)' LOOP
		EXECUTE format('DROP SCHEMA %I CASCADE', name);
	END LOOP;
	CREATE SCHEMA public AUTHORIZATION pg_database_owner;
	GRANT USAGE ON SCHEMA public TO PUBLIC;
	COMMENT ON SCHEMA public IS 'standard public schema';
	EXECUTE format('ALTER DATABASE %I RESET ALL', current_database());
END $$`

func drop(name string) {
	if err := execute(os.Getenv("POSTGRES_URL"), "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)"); err != nil {
		fmt.Fprintf(os.Stderr, "drop database %s: %v\n", name, err)
	}
}

func execute(address, statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, address)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}
