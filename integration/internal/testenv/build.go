package testenv

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

var builds sync.Map // package -> func() (string, error)

// Build compiles a main package, named from the module's root ("./cmd/lanebus"),
// and returns the binary's path. Each package is built once per test process.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	once, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return build(pkg) }))
	binary, err := once.(func() (string, error))()
	if err != nil {
		t.Fatalf("build %s: %v", pkg, err)
	}
	return binary
}

// build keeps one binary per checkout and package, which the go command links
// again only when it is out of date.
func build(pkg string) (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(module)))
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	source := filepath.Join(root, pkg)
	place := sha256.Sum256([]byte(source))
	binary := filepath.Join(cache, "lanebus", "bin", fmt.Sprintf("%x", place[:8]), filepath.Base(source))
	// A second build at once would replace the binary under the first one's test.
	unlock, err := servers.Lock(context.Background(), binary+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	command := exec.Command("go", "build", "-buildvcs=false", "-o", binary, pkg)
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return binary, nil
}
