package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

// Scripts depend on these, and the API check does not see them. A release may add to them.
func TestCommandLineKeepsItsGoldenSample(t *testing.T) {
	golden, err := os.ReadFile("testdata/flags-v1.txt")
	if err != nil || len(golden) == 0 {
		t.Fatalf("the sample cannot be read: %v", err)
	}
	got := spellings(kong.Must(&commandLine{}).Model.Node, "lanebus")
	for line := range strings.Lines(string(golden)) {
		if line = strings.TrimSpace(line); !slices.Contains(got, line) {
			t.Errorf("%q is gone", line)
		}
	}
}

// spellings has a line for each command, argument, flag, short flag and variable.
func spellings(command *kong.Node, path string) []string {
	lines := []string{path}
	for i, argument := range command.Positional {
		lines = append(lines, fmt.Sprintf("%s %d:%s", path, i+1, argument.Name))
	}
	for _, flag := range command.Flags {
		lines = append(lines, path+" --"+flag.Name)
		if flag.Short != 0 {
			lines = append(lines, fmt.Sprintf("%s --%s -%c", path, flag.Name, flag.Short))
		}
		for _, variable := range flag.Envs {
			lines = append(lines, fmt.Sprintf("%s --%s $%s", path, flag.Name, variable))
		}
	}
	for _, child := range command.Children {
		lines = append(lines, spellings(child, path+" "+child.Name)...)
	}
	return lines
}
