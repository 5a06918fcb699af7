//go:build !linux

package servers

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
)

// Only Linux can tie a child's life to its parent's.
func dieWithParent(*syscall.SysProcAttr) {}

func childrenByParent() map[int][]int {
	children := map[int][]int{}
	table, _ := exec.Command("ps", "-A", "-o", "pid=", "-o", "ppid=").Output()
	for line := range strings.Lines(string(table)) {
		var pid, parent int
		if _, err := fmt.Sscan(line, &pid, &parent); err == nil {
			children[parent] = append(children[parent], pid)
		}
	}
	return children
}

func alive(pid int) bool { return syscall.Kill(pid, 0) == nil }
