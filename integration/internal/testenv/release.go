package testenv

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/lanebus/lanebus/integration/internal/servers"
)

// release is the commit that today's code must run beside.
const release = "ec2c6cf354d1d5345144edb9d7d12bfdb29bc0c4"

// BuildReleased is [Build] against the release, which it takes from git history.
// Only the package's main.go comes from the checkout. Without that history the
// test is skipped, except under `make test`, where it fails.
func BuildReleased(t testing.TB, pkg string) string {
	t.Helper()
	root := Root(t)
	if _, err := servers.Output(exec.Command("git", "-C", root, "cat-file", "-e", release+"^{commit}")); err != nil {
		reason := fmt.Sprintf("git history lacks the release, %.7s; in a shallow clone, run `git fetch --unshallow`", release)
		if os.Getenv(servers.RequireVariable) != "" {
			t.Fatalf("%s: %v", reason, err)
		}
		servers.LeaveOut(t, reason)
	}
	return buildOnce(t, release+pkg, func() (string, error) {
		tree, err := unpackRelease(root)
		if err != nil {
			return "", err
		}
		// An overlay leaves the tree as it was released, so checkouts can share it.
		overlay := filepath.Join(t.TempDir(), "overlay.json")
		content, err := json.Marshal(map[string]map[string]string{
			"Replace": {filepath.Join(tree, pkg, "main.go"): filepath.Join(root, pkg, "main.go")},
		})
		if err == nil {
			err = os.WriteFile(overlay, content, 0o600)
		}
		if err != nil {
			return "", err
		}
		return build(filepath.Join(root, release, pkg), tree, []string{"GOWORK=off"}, "-overlay", overlay, pkg)
	})
}

// unpackRelease always uses the same directory, as Go's build cache goes by path.
func unpackRelease(root string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	tree := filepath.Join(cache, "lanebus", "release", release)
	unlock, err := servers.Lock(context.Background(), tree+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(tree); err == nil {
		return tree, nil
	}
	partial, err := os.MkdirTemp(filepath.Dir(tree), "partial")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	archive := filepath.Join(partial, "release.tar")
	for _, command := range []*exec.Cmd{
		exec.Command("git", "-C", root, "archive", "--prefix=tree/", "-o", archive, release),
		exec.Command("tar", "-xf", archive, "-C", partial),
	} {
		if _, err := servers.Output(command); err != nil {
			return "", err
		}
	}
	return tree, os.Rename(filepath.Join(partial, "tree"), tree)
}
