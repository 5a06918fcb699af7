package testenv

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

const isolatedVariable = "LANEBUS_ISOLATED_TEST"

// Isolated runs test in parallel with others, but in a process of its own. It is
// for a test that counts its process's goroutines, sockets or memory.
func Isolated(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if os.Getenv(isolatedVariable) == t.Name() {
		test(t)
		return
	}
	t.Parallel()
	levels := strings.Split(t.Name(), "/")
	for i, name := range levels {
		levels[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	var output bytes.Buffer
	command := exec.Command(os.Args[0], "-test.v", "-test.run="+strings.Join(levels, "/"), "-test.timeout="+flag.Lookup("test.timeout").Value.String())
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), isolatedVariable+"="+t.Name()), &output, &output
	process, err := servers.Spawn(command)
	if err == nil {
		err = process.Wait()
	}
	switch t.Log(output.String()); {
	case err != nil:
		t.Fatalf("the test's process: %v", err)
	case !strings.Contains(output.String(), "--- PASS: "+t.Name()+" "):
		t.Fatal("the test's process did not run it")
	}
}
