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

var builds sync.Map // name -> func() (string, error)

var findRoot = sync.OnceValues(func() (string, error) {
	dir, err := servers.Output(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/lanebus/lanebus"))
	return strings.TrimSpace(dir), err
})

// Root returns the checkout's top directory.
func Root(t testing.TB) string {
	t.Helper()
	root, err := findRoot()
	if err != nil {
		t.Fatalf("find the checkout: %v", err)
	}
	return root
}

// Build compiles a main package, named from the checkout's root ("./cmd/lanebus"),
// and returns the binary's path. Each package is built once per test process.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	source := filepath.Join(Root(t), pkg)
	// Building in the package's own directory picks the module that it belongs to.
	return buildOnce(t, pkg, func() (string, error) { return build(source, source, nil, ".") })
}

func buildOnce(t testing.TB, name string, compile func() (string, error)) string {
	t.Helper()
	once, _ := builds.LoadOrStore(name, sync.OnceValues(compile))
	binary, err := once.(func() (string, error))()
	if err != nil {
		t.Fatalf("build %s: %v", name, err)
	}
	return binary
}

// build keeps one binary per source, which the go command links again only when
// it is out of date.
func build(source, dir string, env []string, args ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	place := sha256.Sum256([]byte(source))
	binary := filepath.Join(cache, "lanebus", "bin", fmt.Sprintf("%x", place[:8]), filepath.Base(source))
	// A second build at once would replace the binary under the first one's test.
	unlock, err := servers.Lock(context.Background(), binary+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	command := exec.Command("go", append([]string{"build", "-buildvcs=false", "-o", binary}, args...)...)
	command.Dir, command.Env = dir, append(os.Environ(), env...)
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return binary, nil
}
